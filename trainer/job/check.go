package job

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

// MaxDevices is the largest mesh that a job may have.
const MaxDevices = 65536

// ErrNoData is Check's error for a job that lacks only its data.
var ErrNoData = errors.New("no training data: pass --data FILE, list data.files in the job file, or --set data.format=synthetic")

// Check refuses settings that contradict each other, and settles the defaults that follow from
// other keys. It reads no files.
func (j *Job) Check() error {
	if !j.Given("train.micro_batch") {
		j.Train.MicroBatch = min(j.Train.MicroBatch, j.Train.Batch)
	}
	if !j.Given("validation.every") && len(j.Validation.Files) > 0 {
		j.Validation.Every = cmp.Or(j.Checkpoint.Every, 100)
	}
	for _, check := range []func() error{j.checkModel, j.checkTrain, j.checkMesh, j.checkValidation, j.checkData} {
		if err := check(); err != nil {
			return j.locate(err)
		}
	}
	return nil
}

var keyPattern = regexp.MustCompile(`[a-z]+\.[a-z_]+`)

// locate puts before an error the place of the first key in it that was given.
func (j *Job) locate(err error) error {
	for _, key := range keyPattern.FindAllString(err.Error(), -1) {
		if j.Given(key) && !errors.Is(err, ErrNoData) {
			return fmt.Errorf("%s: %w", j.origin[key], err)
		}
	}
	return err
}

func (j *Job) checkModel() error {
	switch m := j.Model; {
	case m.Init != "", m.Arch != "gpt2" && m.Arch != "llama":
	case m.Width%m.Heads != 0:
		return fmt.Errorf("model.width (%d) must be a multiple of model.heads (%d)", m.Width, m.Heads)
	case m.Arch == "gpt2" && (m.KVHeads > 0 && m.KVHeads != m.Heads || !m.TieHead || j.Given("model.rope_theta")):
		return errors.New("model.kv_heads, model.tie_head and model.rope_theta are Llama's; remove them, or set model.arch to llama")
	case m.KVHeads > 0 && m.Heads%m.KVHeads != 0:
		return fmt.Errorf("model.heads (%d) must be a multiple of model.kv_heads (%d)", m.Heads, m.KVHeads)
	}
	return nil
}

func (j *Job) checkTrain() error {
	if t := j.Train; t.MicroBatch > t.Batch {
		return fmt.Errorf("train.micro_batch (%d) is larger than train.batch (%d), the samples in a whole step; lower it", t.MicroBatch, t.Batch)
	}
	return nil
}

func (j *Job) checkMesh() error {
	m := j.Mesh
	switch {
	case m.Devices() > MaxDevices:
		return fmt.Errorf("%s is %d devices; the limit is %d", m.Product(), m.Devices(), MaxDevices)
	case m.Workers > m.Devices():
		return fmt.Errorf("mesh.workers is %d, but %s is only %d: each worker needs a device; lower mesh.workers or enlarge the mesh",
			m.Workers, m.Product(), m.Devices())
	}
	return nil
}

func (j *Job) checkData() error {
	d := j.Data
	switch {
	case d.Format == OwnFormat:
		return nil
	case d.Format == "synthetic" && len(d.Files) > 0:
		return errors.New("data.format is synthetic, which reads no files, but data files are given; set data.format to text, uint16, uint32 or llmc")
	case d.Format != "synthetic" && len(d.Files) == 0:
		return ErrNoData
	}
	for _, file := range d.Files {
		if !j.Given("data.format") && strings.EqualFold(filepath.Ext(string(file)), ".bin") {
			return fmt.Errorf("%s looks like a token file: set data.format to uint16, uint32 or llmc, or to text to train on its bytes", file)
		}
	}
	return nil
}

func (j *Job) checkValidation() error {
	switch v, format := j.Validation, j.Data.Format; {
	case format == "synthetic" && len(v.Files) > 0:
		return errors.New("data.format is synthetic, which reads no files, but validation.files are given; remove them and set validation.every")
	case format != "synthetic" && format != OwnFormat && v.Every > 0 && len(v.Files) == 0:
		return errors.New("validation.every is set, but there is nothing to validate on: list validation.files")
	}
	return nil
}
