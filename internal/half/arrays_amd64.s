#include "textflag.h"

// CONVERT is a whole function, whose step converts the eight elements from AX on.
#define CONVERT(step) \
	MOVQ dst+0(FP), DI \
	MOVQ src+8(FP), SI \
	MOVQ n+16(FP), CX  \
	XORQ AX, AX        \
loop:                  \
	step               \
	ADDQ $8, AX        \
	CMPQ AX, CX        \
	JLT  loop          \
	VZEROUPPER         \
	RET

#define FROM_FLOAT16 VCVTPH2PS (SI)(AX*2), Y0; VMOVDQU Y0, (DI)(AX*4);
#define TO_FLOAT16 VMOVDQU (SI)(AX*4), Y0; VCVTPS2PH $0, Y0, (DI)(AX*2);
#define FROM_BFLOAT16 VPMOVZXWD (SI)(AX*2), Y0; VPSLLD $16, Y0, Y0; VMOVDQU Y0, (DI)(AX*4);

// Adding 0x7fff and the lowest bit kept rounds to nearest even. A NaN is made quiet instead.
#define TO_BFLOAT16 \
	VMOVDQU      (SI)(AX*4), Y0 \
	VCMPPS       $3, Y0, Y0, Y2 \
	VPSRLD       $16, Y0, Y1    \
	VPAND        Y4, Y1, Y1     \
	VPADDD       Y5, Y1, Y1     \
	VPADDD       Y0, Y1, Y1     \
	VPOR         Y6, Y0, Y0     \
	VBLENDVPS    Y2, Y0, Y1, Y0 \
	VPSRLD       $16, Y0, Y0    \
	VEXTRACTI128 $1, Y0, X1     \
	VPACKUSDW    X1, X0, X0     \
	VMOVDQU      X0, (DI)(AX*2);

TEXT ·fromFloat16(SB), NOSPLIT, $0-24
	CONVERT(FROM_FLOAT16)

TEXT ·toFloat16(SB), NOSPLIT, $0-24
	CONVERT(TO_FLOAT16)

TEXT ·fromBFloat16(SB), NOSPLIT, $0-24
	CONVERT(FROM_BFLOAT16)

TEXT ·toBFloat16(SB), NOSPLIT, $0-24
	VPCMPEQD Y5, Y5, Y5
	VPSRLD   $31, Y5, Y4 // 1
	VPSLLD   $22, Y4, Y6 // the quiet bit
	VPSRLD   $17, Y5, Y5 // 0x7fff
	CONVERT(TO_BFLOAT16)
