package benchcmd

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/collbench"
)

// AllReduce returns `waypost bench allreduce`.
func AllReduce() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "allreduce",
		Short: "Time collectives between worker processes",
		Long: `Time a collective between worker processes on this machine, after checking its
result. TCP runs over loopback. The figure is the median time of a call;
--json prints one object that maps bytes to microseconds.

The loops are yardsticks that add nothing: two workers copy the same bytes (copy-loop), or
swap them over a bare connection (tcp-loop, tls-loop).`,
		Example: `  waypost bench allreduce --workers 2 --transport shm
  waypost bench allreduce --transport tcp --encrypt=false --json
  waypost bench allreduce --op all-gather --workers 8 --transport tcp --per-host 4 --sizes 1MiB`,
		Args: ui.Args(),
	}
	var options collbench.Options
	flags := cmd.Flags()
	flags.StringVar(&options.Operation, "op", collbench.AllReduce, "allreduce, reduce-scatter, all-gather, broadcast or all-to-all")
	flags.StringVar(&options.Type, "dtype", "float32", "float32, float64, bfloat16, float16, int32, int64 or uint8")
	flags.StringVar(&options.Reduction, "reduce", "sum", "sum, min or max")
	flags.IntVar(&options.Calls, "calls", 0, "calls to time at each size (default: 15 to 1,000, by size)")
	flags.StringVar(&options.Transport, "transport", collbench.Shm, "shm, tcp, copy-loop, tcp-loop or tls-loop")
	flags.IntVar(&options.Workers, "workers", 2, "worker processes")
	flags.IntVar(&options.PerHost, "per-host", 1, "with tcp, workers that share memory as one host")
	flags.BoolVar(&options.Encrypt, "encrypt", true, "with tcp, encrypt the data")
	sizes := flags.StringSlice("sizes", []string{"4KiB", "256KiB", "4MiB", "64MiB"}, "sizes of each worker's whole buffer")
	worker := flags.Bool("as-worker", false, "")
	flags.Lookup("as-worker").Hidden = true
	asJSON := ui.JSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *worker {
			return collbench.Work(cmd.InOrStdin(), cmd.OutOrStdout())
		}
		for _, text := range *sizes {
			size, err := humanize.ParseBytes(text)
			if err != nil {
				return ui.Usagef("--sizes: %q is not a size such as 256KiB", text)
			}
			options.Sizes = append(options.Sizes, int(size))
		}
		if err := options.Check(); err != nil {
			return ui.Usage(err)
		}
		self, err := os.Executable()
		if err != nil {
			return err
		}
		medians, err := collbench.Run(cmd.Context(), options, []string{self, "bench", "allreduce", "--as-worker"})
		if err != nil {
			return err
		}
		rows, members := [][]string{{"SIZE", "MICROSECONDS", "GB/S"}}, []string{}
		for i, size := range options.Sizes {
			median := strconv.FormatFloat(medians[i], 'f', 2, 64)
			rows = append(rows, []string{humanize.IBytes(uint64(size)), median, fmt.Sprintf("%.2f", float64(size)/medians[i]/1e3)})
			members = append(members, fmt.Sprintf(`"%d":%s`, size, median))
		}
		if *asJSON {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "{%s}\n", strings.Join(members, ",")) // in order of size, unlike a map
			return err
		}
		return ui.Table(cmd.OutOrStdout(), rows)
	}
	return cmd
}
