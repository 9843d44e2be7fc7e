package traincmd

import (
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/waypost/waypost/agent/train"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/job"
)

// PlanCommand returns `waypost plan`.
func PlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan [JOB.yaml]",
		Short: "Show a job's memory, traffic and checkpoint size, without running it",
		Long: `Show what each device of a job would hold, the bytes that each collective would move,
and the size of a checkpoint. Nothing is allocated, and no data or weights are read:
model.init may be a folder with only a config.json.

If the job does not fit mesh.device_memory, plan names settings that would, and exits with code 1.`,
		Example: `  waypost plan job.yaml
  waypost plan --set model.init=llama-70b --set model.context=4096 --set mesh.fsdp=128 --set mesh.tensor=8`,
		Args: oneJobFile,
	}
	hosts := cmd.Flags().Int("nodes", 1, "plan for `N` hosts")
	flags, asJSON := addJobFlags(cmd), ui.JSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		j, err := job.Load(args, flags.data, flags.set)
		if err != nil && !errors.Is(err, job.ErrNoData) {
			return ui.Usage(err)
		}
		if *hosts < 1 || *hosts > job.MaxDevices {
			return ui.Usagef("--nodes is %d; it must be from 1 to %d", *hosts, job.MaxDevices)
		}
		plan, err := train.Plan(cmd.Context(), j, *hosts)
		if err != nil {
			return ui.Usage(err)
		}
		report, misfit := plan.Report(), plan.Fit()
		if *asJSON {
			err = ui.JSON(cmd.OutOrStdout(), struct {
				trainer.Report
				Fits bool `json:"fits"`
			}{report, misfit == nil})
		} else {
			err = printPlan(cmd.OutOrStdout(), report)
		}
		return errors.Join(err, misfit)
	}
	return cmd
}

func printPlan(w io.Writer, r trainer.Report) error {
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	count := func(n int) string { return humanize.Comma(int64(n)) }
	parameters := humanize.Comma(r.Parameters)
	if r.Trained < r.Parameters {
		parameters += fmt.Sprintf(", of which %s are trained", humanize.Comma(r.Trained))
	}
	tables := [][][]string{{
		{"mesh", r.Mesh},
		{"parameters", parameters},
		{"micro-batches", fmt.Sprintf("%s a step, at most %s on a device", count(r.MicroBatches), count(r.Rounds))},
		{"device memory", size(r.DeviceMemory)},
		{"checkpoint", size(r.Checkpoint)},
	}, {
		{"DEVICES", "FIRST RANK", "PARAMETERS", "OPTIMIZER", "GRADIENTS", "EXCHANGE", "ACTIVATIONS", "TOTAL"},
	}}
	for _, d := range r.Devices {
		tables[1] = append(tables[1], []string{
			count(d.Count), fmt.Sprint(d.First),
			size(d.Parameters), size(d.Optimizer), size(d.Gradients), size(d.Exchange), size(d.Activations), size(d.Total),
		})
	}
	if len(r.Collectives) > 0 {
		traffic := [][]string{{"COLLECTIVE", "AXES", "RANKS", "INTO RANK 0, EACH STEP"}}
		for _, t := range r.Collectives {
			traffic = append(traffic, []string{t.Name, t.Axes, count(t.Ranks), size(t.Bytes)})
		}
		tables = append(tables, traffic)
	}
	for i, table := range tables {
		if i > 0 {
			fmt.Fprintln(w)
		}
		if err := ui.Table(w, table); err != nil {
			return err
		}
	}
	return nil
}
