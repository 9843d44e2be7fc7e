package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waypost/waypost/trainer/job"
)

// explainFlag adds the flag or setting that an unknown flag probably stands for.
func explainFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	name, meant := unknown.GetSpecifiedName(), ""
	if letters := unknown.GetSpecifiedShortnames(); letters != "" {
		name = letters // one dash, as Go's own programs take
	}
	nearest := min(2, len(name)/3) + 1
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if distance := levenshtein.ComputeDistance(name, flag.Name); distance < nearest && !flag.Hidden {
			meant, nearest = "--"+flag.Name, distance
		}
	})
	if meant == "" && cmd.Flags().Lookup("set") != nil {
		if key := job.Meant(name); slices.Contains(job.Keys(), key) {
			meant = "--set " + key + "=VALUE"
		} else if key == "--out" && cmd.Flags().Lookup("out") != nil {
			meant = key
		}
	}
	if meant == "" {
		return err
	}
	return fmt.Errorf("%w; did you mean %s?", err, meant)
}

// checkRequired names a missing flag beside the command's usage.
func checkRequired(cmd *cobra.Command) error {
	var missing error
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Annotations[cobra.BashCompOneRequiredFlag] != nil && !flag.Changed {
			missing = fmt.Errorf("--%s is missing: %s", flag.Name, cmd.UseLine())
		}
	})
	return missing
}
