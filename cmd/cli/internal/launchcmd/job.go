package launchcmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waypost/waypost/cmd/cli/internal/jobrun"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/trainer/job"
)

// jobFlags are the flags of every launcher.
type jobFlags struct {
	cmd                      *cobra.Command
	nodes, secretFile, setup string
	files                    []string
	dryRun                   bool
	asJSON                   *bool
}

func addJobFlags(cmd *cobra.Command) *jobFlags {
	f := &jobFlags{cmd: cmd, asJSON: ui.JSONFlag(cmd)}
	cmd.Flags().StringVar(&f.nodes, "nodes", "", "the number of hosts, as `N` or MIN:MAX; the same as the job's own --nodes")
	cmd.Flags().StringVar(&f.setup, "setup", "", "shell `COMMANDS` that prepare the agent's environment, like loading a module")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "print what would be run or applied, and change nothing")
	cmd.Flags().StringVar(&f.secretFile, "secret-file", "", "the `FILE` that holds the secret (default $"+auth.Env+", or one kept in ~/.waypost/secrets)")
	return f
}

func (f *jobFlags) addFileFlag() {
	f.cmd.Flags().StringArrayVar(&f.files, "file", nil, "also send this file or folder (`PATH`); may be repeated")
}

// Flags of train and run that a launcher sets for each host, and those that it holds in a [launch.Job].
var (
	placing = []string{"node-rank", "master", "advertise", "supervised"}
	held    = []string{"job", "out", "data", "nodes", "coordinator", "secret-file", "grace", "start-over"}
)

// parse reads the command after the launcher's "--" with that command's own flags, so that its
// mistakes are found here.
func (f *jobFlags) parse(args []string) (*launch.Job, error) {
	inner, _, err := f.cmd.Root().Find(args[:min(1, len(args))])
	if f.cmd.ArgsLenAtDash() != 0 || err != nil || inner.Flags().Lookup("node-rank") == nil {
		return nil, ui.Usagef("want the launcher's flags, then --, then `train ...` or `run ...`: %s", f.cmd.UseLine())
	}
	j := &launch.Job{Verb: inner.Name(), Setup: strings.ReplaceAll(f.setup, "\r\n", "\n")}
	if err = f.fill(j, inner, args[1:]); err != nil {
		return nil, ui.Usage(fmt.Errorf("%s: %w", j.Verb, err))
	}
	return j, nil
}

func (f *jobFlags) fill(j *launch.Job, inner *cobra.Command, args []string) (err error) {
	flags := inner.Flags()
	err = flags.ParseAll(args, func(flag *pflag.Flag, value string) error {
		switch {
		case slices.Contains(placing, flag.Name):
			return fmt.Errorf("the launcher sets --%s itself", flag.Name)
		case !slices.Contains(held, flag.Name) && (flag.Name != "set" || !setsPath(value)):
			j.Flags = append(j.Flags, "--"+flag.Name+"="+value)
		}
		return flags.Set(flag.Name, value)
	})
	if errors.Is(err, pflag.ErrHelp) {
		return fmt.Errorf("see `waypost %s --help`", j.Verb)
	}
	if err = cmp.Or(err, inner.ValidateRequiredFlags(), inner.ValidateArgs(flags.Args())); err != nil {
		return err
	}
	// The getters fail only for a flag that this command lacks.
	text := func(name string) string {
		value, _ := flags.GetString(name)
		return value
	}
	j.Out = text("out")
	j.StartOver, _ = flags.GetBool("start-over")
	j.Coordinator, _ = flags.GetStringSlice("coordinator")
	if flags.Changed("grace") {
		if j.Grace, _ = flags.GetDuration("grace"); j.Grace <= 0 {
			return errors.New("--grace must be positive")
		}
	}
	if asJSON, _ := flags.GetBool("json"); asJSON {
		*f.asJSON = true
	}
	nodes := f.nodes
	if flags.Changed("nodes") {
		if nodes = text("nodes"); f.nodes != "" && f.nodes != nodes {
			return fmt.Errorf("--nodes is both %s and %s; give it once", f.nodes, nodes)
		}
	}
	if nodes != "" {
		if j.MinNodes, j.MaxNodes, err = jobrun.ParseNodes(nodes); err != nil {
			return err
		}
	}

	if j.Dir, err = os.Getwd(); err != nil {
		return err
	}
	absolute := func(path string) string {
		if path == "" || filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(j.Dir, path)
	}
	j.SecretFile = absolute(cmp.Or(text("secret-file"), f.secretFile, os.Getenv(auth.Env)))
	for _, path := range f.files {
		j.Files = append(j.Files, filepath.Clean(absolute(path)))
	}
	if !storage.IsLocal(j.Out) && !strings.HasPrefix(j.Out, "gs://") || j.Out == "" && flags.Changed("out") {
		return fmt.Errorf("--out is %q; give a folder or gs://bucket/prefix", j.Out)
	}
	j.Name = cmp.Or(text("job"), jobrun.DefaultName(cmp.Or(j.AbsoluteOut(), j.Dir)))
	if j.Verb != "train" {
		if j.Program = flags.Args(); len(j.Program) == 0 {
			return errors.New("COMMAND is missing")
		}
		return nil
	}

	data, _ := flags.GetStringArray("data")
	overrides, _ := flags.GetStringArray("set")
	settings, err := job.Load(flags.Args(), data, overrides)
	if err != nil {
		return err
	}
	j.JobFile, j.Init = absolute(flags.Arg(0)), string(settings.Model.Init)
	j.Data, j.Validation = texts(settings.Data.Files), texts(settings.Validation.Files)
	// An override that empties a list leaves no path to pass on, and the job file's would come back.
	if settings.Given("data.files") && len(j.Data) == 0 {
		j.Flags = append(j.Flags, "--set=data.files=[]")
	}
	if settings.Given("validation.files") && len(j.Validation) == 0 {
		j.Flags = append(j.Flags, "--set=validation.files=[]")
	}
	return nil
}

func texts(paths []job.Path) (list []string) {
	for _, path := range paths {
		list = append(list, string(path))
	}
	return list
}

// pathKeys are the job file's keys that name files.
var pathKeys = []string{"model.init", "data.files", "validation.files"}

// setsPath reports whether an override names files, whose places the launcher decides.
func setsPath(override string) bool {
	settings := job.Default()
	return settings.Set(override) == nil && slices.ContainsFunc(pathKeys, settings.Given)
}
