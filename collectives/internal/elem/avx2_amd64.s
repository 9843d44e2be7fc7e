#include "textflag.h"

// COMBINE is a whole function, whose step sets Y0 to Y0 op Y1.
#define COMBINE(step) \
	MOVQ    dst+0(FP), DI  \
	MOVQ    a+8(FP), SI    \
	MOVQ    b+16(FP), DX   \
	MOVQ    n+24(FP), CX   \
	XORQ    AX, AX         \
loop:                      \
	VMOVDQU (SI)(AX*1), Y0 \
	VMOVDQU (DX)(AX*1), Y1 \
	step                   \
	VMOVDQU Y0, (DI)(AX*1) \
	ADDQ    $32, AX        \
	CMPQ    AX, CX         \
	JLT     loop           \
	VZEROUPPER             \
	RET

#define PLAIN(op) op Y1, Y0, Y0;

// The processor's minimum and maximum return one fixed operand for a NaN or for two zeros. Taken both
// ways round and merged, they give what Go does: any NaN wins, and -0 is less than 0.
#define FLOAT_MIN(op) op Y1, Y0, Y2; op Y0, Y1, Y0; VPOR Y2, Y0, Y0;
#define FLOAT_MAX(op, compare) compare $3, Y1, Y0, Y3; op Y1, Y0, Y2; op Y0, Y1, Y0; VPAND Y2, Y0, Y0; VPOR Y3, Y0, Y0;

// PICK takes Y1 where x > y.
#define PICK(x, y) VPCMPGTQ y, x, Y2; VBLENDVPD Y2, Y1, Y0, Y0;

TEXT ·sumFloat32(SB), NOSPLIT, $0-32
	COMBINE(PLAIN(VADDPS))

TEXT ·minFloat32(SB), NOSPLIT, $0-32
	COMBINE(FLOAT_MIN(VMINPS))

TEXT ·maxFloat32(SB), NOSPLIT, $0-32
	COMBINE(FLOAT_MAX(VMAXPS, VCMPPS))

TEXT ·sumFloat64(SB), NOSPLIT, $0-32
	COMBINE(PLAIN(VADDPD))

TEXT ·minFloat64(SB), NOSPLIT, $0-32
	COMBINE(FLOAT_MIN(VMINPD))

TEXT ·maxFloat64(SB), NOSPLIT, $0-32
	COMBINE(FLOAT_MAX(VMAXPD, VCMPPD))

TEXT ·sumInt32(SB), NOSPLIT, $0-32
	COMBINE(PLAIN(VPADDD))

TEXT ·minInt32(SB), NOSPLIT, $0-32
	COMBINE(PLAIN(VPMINSD))

TEXT ·maxInt32(SB), NOSPLIT, $0-32
	COMBINE(PLAIN(VPMAXSD))

TEXT ·sumInt64(SB), NOSPLIT, $0-32
	COMBINE(PLAIN(VPADDQ))

TEXT ·minInt64(SB), NOSPLIT, $0-32
	COMBINE(PICK(Y0, Y1))

TEXT ·maxInt64(SB), NOSPLIT, $0-32
	COMBINE(PICK(Y1, Y0))

TEXT ·sumUint8(SB), NOSPLIT, $0-32
	COMBINE(PLAIN(VPADDB))

TEXT ·minUint8(SB), NOSPLIT, $0-32
	COMBINE(PLAIN(VPMINUB))

TEXT ·maxUint8(SB), NOSPLIT, $0-32
	COMBINE(PLAIN(VPMAXUB))

TEXT ·divideFloat32(SB), NOSPLIT, $0-20
	MOVQ         x+0(FP), DI
	MOVQ         n+8(FP), CX
	VBROADCASTSS by+16(FP), Y1

loop:
	VMOVUPS (DI), Y0
	VDIVPS  Y1, Y0, Y0
	VMOVUPS Y0, (DI)
	ADDQ    $32, DI
	SUBQ    $32, CX
	JGT     loop
	VZEROUPPER
	RET
