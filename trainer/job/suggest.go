package job

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// otherNames holds what Hugging Face, nanoGPT, torchtitan and habit call our keys and sections.
var otherNames = map[string]string{
	"model.arch":        "model_type architecture architectures",
	"model.init":        "model_name_or_path pretrained init_from",
	"model.layers":      "n_layer n_layers num_layers num_hidden_layers depth",
	"model.width":       "n_embd hidden_size d_model dim",
	"model.heads":       "n_head n_heads num_heads num_attention_heads",
	"model.context":     "block_size seq_len context_length max_seq_length n_ctx n_positions max_position_embeddings",
	"model.vocab":       "vocab_size",
	"model.dropout":     "attention_dropout attn_pdrop resid_pdrop embd_pdrop",
	"model.inner":       "intermediate_size n_inner",
	"model.kv_heads":    "num_key_value_heads n_kv_heads",
	"model.tie_head":    "tie_word_embeddings",
	"data.files":        "path paths dataset train_file data_files",
	"validation.every":  "eval_steps eval_interval",
	"validation.files":  "validation_file",
	"train.steps":       "max_steps num_steps max_iters iterations epochs num_train_epochs",
	"train.batch":       "batch_size global_batch_size",
	"train.micro_batch": "micro_batch_size per_device_train_batch_size local_batch_size gradient_accumulation_steps",
	"train.freeze":      "frozen",
	"train.recompute":   "gradient_checkpointing activation_checkpointing",

	"optimizer.name":     "optim",
	"optimizer.lr":       "learning_rate",
	"optimizer.betas":    "adam_beta1 adam_beta2",
	"optimizer.eps":      "epsilon adam_epsilon",
	"optimizer.clip":     "grad_clip max_grad_norm max_norm",
	"optimizer.schedule": "lr_scheduler_type lr_scheduler",
	"optimizer.warmup":   "warmup_steps warmup_iters",
	"mesh.data":          "dp data_parallel",
	"mesh.tensor":        "tp tensor_parallel",
	"mesh.workers":       "nproc_per_node",
	"checkpoint.every":   "save_steps save_interval save_every",
	"checkpoint.keep":    "max_to_keep save_total_limit keep_last",

	"train":      "training trainer",
	"validation": "eval evaluation val",
	"mesh":       "parallelism",
	"--out":      "out output out_dir output_dir dir folder",
}

// bare leaves only a name's letters and digits, so that batchSize meets batch_size and GPT-2 gpt2.
var bare = strings.NewReplacer("_", "", "-", "", " ", "").Replace

// Meant returns what an unknown key probably stands for: a key, a section, the flag --out, or "".
func Meant(key string) string {
	section, name, dotted := strings.Cut(canonical(key), ".")
	if !dotted {
		name = section
	}
	name = bare(name)
	for ours, theirs := range otherNames {
		if slices.ContainsFunc(strings.Fields(theirs), func(other string) bool { return bare(other) == name }) {
			return ours
		}
	}
	// An edit costs 2, and another section 1.
	best, bestScore := "", 2*min(2, (len(name)+1)/3)+2
	for _, ours := range keys {
		itsSection, itsName, _ := strings.Cut(ours, ".")
		if score := 2 * levenshtein.ComputeDistance(name, itsSection); !dotted && score < bestScore {
			best, bestScore = itsSection, score
		}
		score := 2 * levenshtein.ComputeDistance(name, bare(itsName))
		if itsSection != section {
			score++
		}
		if score < bestScore {
			best, bestScore = ours, score
		}
	}
	return best
}

// suggest names the key that was probably meant, or else lists the choices.
func suggest(key string) string {
	if meant := Meant(key); meant != "" {
		return fmt.Sprintf("did you mean %s?", meant)
	}
	section, _, _ := strings.Cut(canonical(key), ".")
	if names := namesIn(section); names != nil {
		return fmt.Sprintf("%s has %s", section, strings.Join(names, ", "))
	}
	var sections []string
	for _, ours := range keys {
		sections = append(sections, ours[:strings.Index(ours, ".")])
	}
	return "the sections are " + strings.Join(slices.Compact(sections), ", ")
}

// notAKey explains a section that was given a value.
func notAKey(section string, value any) error {
	names := namesIn(section)
	hint := fmt.Sprintf("%s has %s", section, strings.Join(names, ", "))
	switch text, isText := value.(string); {
	case !isText:
	case strings.ContainsAny(text, ":=") && !strings.Contains(text, "://"):
		hint = fmt.Sprintf("write each key with a colon and a space, like \"%s: ...\"", names[0])
	case slices.Contains([]string{"model", "data", "validation", "optimizer"}, section):
		hint = fmt.Sprintf("did you mean %s.%s?", section, names[0])
	}
	return fmt.Errorf("%s is a section, not a key; %s", section, hint)
}
