package half

import "golang.org/x/sys/cpu"

func init() {
	if cpu.X86.HasAVX2 { // every such processor has F16C too
		bfloat16Widener, bfloat16Narrower, float16Widener, float16Narrower = fromBFloat16, toBFloat16, fromFloat16, toFloat16
	}
}

func fromBFloat16(dst, src *byte, n int)
func toBFloat16(dst, src *byte, n int)
func fromFloat16(dst, src *byte, n int)
func toFloat16(dst, src *byte, n int)
