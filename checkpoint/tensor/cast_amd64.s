#include "textflag.h"

// NEXT ends a loop over 8 elements, which took IN bytes at SI and gave OUT bytes at DI.
#define NEXT(IN, OUT) \
	ADDQ $IN, SI  \
	ADDQ $OUT, DI \
	SUBQ $8, CX   \
	JNZ  loop     \
	VZEROUPPER

#define SPLAT(VALUE, X, Y) \
	MOVL         $VALUE, AX \
	VMOVD        AX, X      \
	VPBROADCASTD X, Y

// func narrowF16(dst, src *byte, n int)
TEXT ·narrowF16(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

loop:
	VMOVDQU   (SI), Y0
	VCVTPS2PH $0, Y0, (DI)
	NEXT(32, 16)
	RET

// func narrowBF16(dst, src *byte, n int)
TEXT ·narrowBF16(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	SPLAT(1, X5, Y5)
	SPLAT(0x7FFF, X6, Y6)
	SPLAT(0x40, X7, Y7)

loop:
	VMOVDQU      (SI), Y0
	VPSRLD       $16, Y0, Y1
	VPAND        Y5, Y1, Y2
	VPADDD       Y6, Y2, Y2
	VPADDD       Y0, Y2, Y2
	VPSRLD       $16, Y2, Y2    // rounded to nearest even
	VPOR         Y7, Y1, Y1     // a quiet NaN
	VCMPPS       $3, Y0, Y0, Y3
	VBLENDVPS    Y3, Y1, Y2, Y2
	VEXTRACTI128 $1, Y2, X1
	VPACKUSDW    X1, X2, X2
	VMOVDQU      X2, (DI)
	NEXT(32, 16)
	RET

// func widenF16(dst, src *byte, n int)
TEXT ·widenF16(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

loop:
	VCVTPH2PS (SI), Y0
	VMOVDQU   Y0, (DI)
	NEXT(16, 32)
	RET

// func widenBF16(dst, src *byte, n int)
TEXT ·widenBF16(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

loop:
	VPMOVZXWD (SI), Y0
	VPSLLD    $16, Y0, Y0
	VMOVDQU   Y0, (DI)
	NEXT(16, 32)
	RET
