package launchcmd

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/launch/ssh"
)

func sshCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ssh --hosts A,B,C [flags] -- train|run ...",
		Short: "Run a job on hosts that you can log in to",
		Long: `Run a job on hosts that you can log in to, with your own ssh configuration.

It checks every host, sends them this binary, the job's files and a secret, and shows their output.
Ctrl-C makes the job save and exit with code 75; run the same command again to resume.
--out must be a folder that all hosts share, or gs://bucket/prefix.`,
		Example: `  waypost launch ssh --hosts a,b,c -- train job.yaml --out /shared/run
  waypost launch ssh --host-file hosts --detach -- train job.yaml --out gs://bucket/run --nodes 3:4
  waypost launch ssh --tpu my-pod --zone us-central2-b --exec 'pip install -r requirements.txt'
  waypost launch ssh --hosts a,b --file src --setup '. ~/venv/bin/activate' -- run --workers 8 -- python train.py`,
	}
	var options ssh.Options
	var tpu ssh.TPU
	flags, shared := cmd.Flags(), addJobFlags(cmd)
	shared.addFileFlag()
	list := flags.StringArray("hosts", nil, "the hosts, as `A,B,...`; each is [USER@]NAME, or NAME=ADDRESS if the others know it by another address")
	file := flags.String("host-file", "", "read the hosts from `FILE`")
	flags.StringVar(&tpu.Name, "tpu", "", "ask gcloud for the hosts of the Cloud TPU pod `NAME`")
	flags.StringVar(&tpu.Zone, "zone", "", "the TPU's `ZONE` (default: gcloud's)")
	flags.StringVar(&tpu.Project, "project", "", "the TPU's `PROJECT` (default: gcloud's)")
	flags.BoolVar(&tpu.Internal, "internal-ip", false, "log in to the TPU's workers at their internal addresses")
	command := flags.String("exec", "", "run a shell `COMMAND` on all hosts, in place of a job")
	flags.StringArrayVar(&options.SSHArgs, "ssh-arg", nil, "pass `ARG` to ssh, as in --ssh-arg=-Fconfig; may be repeated")
	flags.BoolVar(&options.Detach, "detach", false, "return once the job has started, and leave it running")
	flags.StringVar(&options.Binary, "binary", "", "send this `FILE`, a build of waypost for the hosts (default: this program)")
	flags.StringVar(&options.Dir, "dir", ssh.DefaultDir, "the `FOLDER` on each host for the binary, files and logs, relative to the home")
	flags.StringVar(&options.Chdir, "chdir", "", "start run's command in this `FOLDER` of the hosts, and send no files")
	flags.IntVar(&options.Port, "port", agent.DefaultPort, "the coordinator's `PORT` on the hosts")
	flags.DurationVar(&options.Timeout, "timeout", ssh.DefaultTimeout, "how long a host or this launcher may be silent before it counts as lost")
	cmd.MarkFlagsOneRequired("hosts", "host-file", "tpu")
	cmd.MarkFlagsMutuallyExclusive("hosts", "host-file", "tpu")
	for _, other := range []string{"detach", "file", "setup", "chdir", "nodes"} {
		cmd.MarkFlagsMutuallyExclusive("exec", other)
	}

	findHosts := func(ctx context.Context) (err error) {
		var more []string
		switch {
		case flags.Changed("tpu"):
			options.Hosts, more, err = tpu.Hosts(ctx)
		case flags.Changed("host-file"):
			options.Hosts, err = ssh.ReadHosts(*file)
		default:
			options.Hosts, err = ssh.ParseHosts(strings.Join(*list, ","))
		}
		options.SSHArgs = append(options.SSHArgs, more...)
		return failed(err)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options.Stdout, options.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
		if flags.Changed("exec") {
			if len(args) > 0 {
				return ui.Usagef("unexpected argument %q: give --exec its command in quotes, and no job", args[0])
			}
			if err := findHosts(cmd.Context()); err != nil {
				return err
			}
			if shared.dryRun {
				return failed(ssh.DryExec(*command, options))
			}
			return execute(cmd, *command, options, *shared.asJSON)
		}
		job, err := shared.parse(args)
		if err == nil {
			err = findHosts(cmd.Context())
		}
		if err != nil {
			return err
		}
		if options.JSON = *shared.asJSON; options.JSON && !slices.Contains(job.Flags, "--json=true") {
			job.Flags = append(job.Flags, "--json=true")
		}
		if shared.dryRun {
			return failed(ssh.DryRun(cmd.Context(), job, options))
		}
		signals := make(chan os.Signal, 2)
		signal.Notify(signals, stopSignals()...)
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // the failed write stops the job
		options.Signals = signals
		return exit(ssh.Run(cmd.Context(), job, options))
	}
	return cmd
}

func stopSignals() []os.Signal {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGUSR1}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

func execute(cmd *cobra.Command, command string, options ssh.Options, asJSON bool) error {
	ctx, release := signal.NotifyContext(cmd.Context(), stopSignals()...)
	defer release()
	if asJSON {
		options.Stdout = options.Stderr
	}
	results, err := ssh.Exec(ctx, command, options)
	if err != nil {
		return failed(err)
	}
	rows, failures := [][]string{{"HOST", "TIME", "RESULT"}}, 0
	for _, result := range results {
		text := "ok"
		if result.Code != 0 {
			failures++
			if text = result.Error; text == "" {
				text = fmt.Sprint("exit code ", result.Code)
			}
		}
		rows = append(rows, []string{result.Host, fmt.Sprintf("%.1f s", result.Seconds), text})
	}
	if asJSON {
		err = ui.JSON(cmd.OutOrStdout(), results)
	} else {
		err = ui.Table(cmd.OutOrStdout(), rows)
	}
	if failures > 0 {
		return fmt.Errorf("the command failed on %d of %d hosts", failures, len(results))
	}
	return err
}
