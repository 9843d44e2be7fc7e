#include "textflag.h"

// func carriesAVX2(data []byte, mask, low uint64) uint64
TEXT ·carriesAVX2(SB), NOSPLIT, $0-48
	MOVQ         data_base+0(FP), SI
	MOVQ         data_len+8(FP), CX
	VPBROADCASTQ mask+24(FP), Y0
	VPBROADCASTQ low+32(FP), Y1
	VPXOR        Y2, Y2, Y2

loop:
	VPAND  (SI), Y0, Y3
	VPAND  32(SI), Y0, Y4
	VPAND  64(SI), Y0, Y5
	VPAND  96(SI), Y0, Y6
	VPADDQ Y1, Y3, Y3
	VPADDQ Y1, Y4, Y4
	VPADDQ Y1, Y5, Y5
	VPADDQ Y1, Y6, Y6
	VPOR   Y4, Y3, Y3
	VPOR   Y6, Y5, Y5
	VPOR   Y5, Y3, Y3
	VPOR   Y3, Y2, Y2
	ADDQ   $128, SI
	SUBQ   $128, CX
	JNZ    loop

	VEXTRACTI128 $1, Y2, X3
	VPOR         X3, X2, X2
	VPEXTRQ      $1, X2, AX
	VMOVQ        X2, BX
	ORQ          BX, AX
	MOVQ         AX, ret+40(FP)
	VZEROUPPER
	RET
