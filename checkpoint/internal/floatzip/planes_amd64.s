#include "textflag.h"

// func rotateAVX2(data *byte, n int, bits uint)
TEXT ·rotateAVX2(SB), NOSPLIT, $0-24
	MOVQ  data+0(FP), DI
	MOVQ  n+8(FP), CX
	MOVQ  bits+16(FP), AX
	VMOVQ AX, X2
	NEGQ  AX
	ADDQ  $16, AX
	VMOVQ AX, X3

loop:
	VMOVDQU (DI), Y0
	VPSLLW  X2, Y0, Y1
	VPSRLW  X3, Y0, Y0
	VPOR    Y1, Y0, Y0
	VMOVDQU Y0, (DI)
	ADDQ    $32, DI
	SUBQ    $32, CX
	JNZ     loop

	VZEROUPPER
	RET

// func swapLanesAVX2(low, high *byte, n int, mask uint64, shift uint)
TEXT ·swapLanesAVX2(SB), NOSPLIT, $0-40
	MOVQ         low+0(FP), SI
	MOVQ         high+8(FP), DI
	MOVQ         n+16(FP), CX
	MOVQ         mask+24(FP), AX
	VMOVQ        AX, X3
	VPBROADCASTQ X3, Y3
	MOVQ         shift+32(FP), AX
	VMOVQ        AX, X4

loop:
	VMOVDQU (SI), Y0
	VMOVDQU (DI), Y1
	VPSRLQ  X4, Y0, Y2
	VPXOR   Y1, Y2, Y2
	VPAND   Y3, Y2, Y2 // the bits that differ
	VPXOR   Y2, Y1, Y1
	VPSLLQ  X4, Y2, Y2
	VPXOR   Y2, Y0, Y0
	VMOVDQU Y0, (SI)
	VMOVDQU Y1, (DI)
	ADDQ    $32, SI
	ADDQ    $32, DI
	SUBQ    $32, CX
	JNZ     loop

	VZEROUPPER
	RET
