package launchcmd

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/launch/k8s"
)

func k8sCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "k8s --image IMAGE [flags] -- train|run ...",
		Aliases: []string{"kubernetes"},
		Short:   "Run a job on Kubernetes, as an Indexed Job",
		Long: `Write an Indexed Job with its Service, files and Secret, and apply them with kubectl.

A preempted job saves, and its pods are replaced without counting as failures.
--out must be gs://bucket/prefix, or a path on a persistent volume that all pods share.`,
		Example: `  waypost launch k8s --image registry.example/waypost:1 --nodes 4 -- train job.yaml --out gs://bucket/run
  waypost launch k8s --pod-template gpu.yaml --volume checkpoints:/ckpt --nodes 2 -- run --workers 8 -- python train.py`,
	}
	var options k8s.Options
	flags, shared := cmd.Flags(), addJobFlags(cmd)
	shared.addFileFlag()
	flags.StringVar(&options.Image, "image", "", "the container's `IMAGE`, which has waypost on its PATH")
	flags.StringVarP(&options.Namespace, "namespace", "n", "", "the `NAMESPACE` (default: kubectl's)")
	template := flags.String("pod-template", "", "a YAML `FILE` of a pod to build on, with its resources, volumes and service account")
	flags.StringArrayVar(&options.Volumes, "volume", nil, "mount a persistent volume claim, as `CLAIM:PATH`; may be repeated")
	flags.StringVar(&options.Secret, "secret", "", "use the cluster's Secret `NAME`, which has the key \"secret\", and make none")
	flags.StringArrayVar(&options.KubectlArgs, "kubectl-arg", nil, "pass `ARG` to kubectl, as in --kubectl-arg=--context=prod; may be repeated")
	cmd.MarkFlagsMutuallyExclusive("secret", "secret-file")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		job, err := shared.parse(args)
		if err != nil {
			return err
		}
		if *template != "" {
			if options.PodTemplate, err = os.ReadFile(*template); err != nil {
				return ui.Usagef("--pod-template: %w", err)
			}
		}
		if shared.dryRun {
			text, err := k8s.Manifests(job, options)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(text)
			}
			return failed(err)
		}
		if err := k8s.Apply(cmd.Context(), job, options); err != nil {
			return failed(err)
		}
		name := k8s.Name(job)
		if *shared.asJSON {
			return ui.JSON(cmd.OutOrStdout(), map[string]string{"event": "submitted", "job": job.Name, "id": name})
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "created the Job %s. To watch it, and to remove it:\n  %s\n  %s\n", name,
			launch.Quote(k8s.Kubectl(options, "logs", "--follow", "job/"+name)...),
			launch.Quote(k8s.Kubectl(options, "delete", "job,service,configmap,secret", "--selector=waypost/job="+name)...))
		return err
	}
	return cmd
}
