#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/parsing/internal/config_file.h>
#include <levin/parsing/internal/names.h>
#include <levin/parsing/internal/scalars.h>
#include <levin/trainer/internal/options/settings.h>
#include <levin/trainer/internal/options/values.h>

#include <algorithm>
#include <map>

namespace levin::internal {
namespace {

// A key of Lightning's config files that is no option here.
struct LightningKey {
  // The values that ask for what Levin does anyway. Null and [] always do.
  std::vector<std::string> harmless;
  std::string_view advice;
};

const LightningKey* find_lightning_key(const std::string& name) {
  static const std::map<std::string, LightningKey> keys = {
      {"callbacks", {{}, "Give callbacks in the program, in TrainerOptions::callbacks"}},
      {"enable_autolog_hparams", {{"true"}, "Hyper-parameters that a module saves are always logged"}},
      {"inference_mode",
       {{"true", "false"}, "Evaluation always runs without gradients; turn them on inside the step"}},
      {"loggers", {{}, "Give loggers in the program, in TrainerOptions::loggers"}},
      {"lr_scheduler", {{}, "Return the scheduler from configure_optimizers"}},
      {"model_registry", {{}, "Checkpoints go to files, or through a CheckpointIO plugin"}},
      {"optimizer", {{}, "Return the optimizer from configure_optimizers"}},
      {"seed_everything",
       {{"true", "false"},
        "Call levin::seed_everything in the program, which may take the seed as an option"}},
      {"weights_only", {{"true"}, "Loading never runs code from a checkpoint"}},
  };
  const auto found = keys.find(name);
  return found == keys.end() ? nullptr : &found->second;
}

bool asks_for_nothing(const LightningKey& key, const State& value) {
  if (is_null_value(value) || (value.is_sequence() && value.size() == 0)) return true;
  return std::ranges::count(key.harmless, to_lower(shown_value(value))) > 0;
}

class FileSettings {
 public:
  FileSettings(std::string file, const std::vector<ProgramFlag>& flags, bool skip_unknown)
      : file_(std::move(file)), flags_(flags), skip_unknown_(skip_unknown) {}

  // `block` is the keys that lead to `dict`, each followed by a dot.
  void add_block(const std::string& block, const State& dict) {
    for (size_t i = 0; i < dict.size(); ++i) add(block + dict.keys()[i].as_string(), dict.values()[i]);
  }

  std::vector<Setting> settings;

 private:
  void add(const std::string& path, const State& value) {
    const std::string key = canonical_name(path);
    const std::string name = without_trainer_block(key);
    const bool in_trainer = name != key;
    const OptionSpec* option = find_option(name);
    const ProgramFlag* flag = in_trainer || option ? nullptr : flag_at(path);
    if (name == "logger" && value == State::list()) return add(path, "false");
    if (name == "logger" && (value.is_dict() || value.is_sequence())) {
      misconfigured(file_, ": ", path,
                    " names classes, which Levin cannot build from a file. Write true or false, ",
                    "and give loggers in the program, in TrainerOptions::loggers.");
    }
    if (option || flag) return keep({.option = option, .flag = flag, .value = value, .origin = file_});
    if (key == "trainer" && !value.is_dict() && !value.is_none()) {
      misconfigured(file_, ": ", path, " must be a block of options, but is ", excerpt(shown_value(value)),
                    ".");
    }
    const bool skipped = skip_unknown_ && !in_trainer;
    if (const LightningKey* lightning = find_lightning_key(name)) {
      if (skipped || asks_for_nothing(*lightning, value)) return;
      misconfigured(file_, ": Levin cannot honour ", path, "=", excerpt(shown_value(value)), ". ",
                    lightning->advice, ".");
    }
    if (value.is_none() && is_block(key)) return;
    if (value.is_dict() && (is_block(key) || holds_dotted_flags(key))) return add_block(path + ".", value);
    if (!skipped) refuse_key(path, in_trainer);
  }

  // A flag named with dots is reached through blocks. Any flag may sit in a block that `is_block`.
  const ProgramFlag* flag_at(std::string_view path) const {
    if (const ProgramFlag* flag = find_program_flag(flags_, path)) return flag;
    const size_t dot = path.find('.');
    if (dot == std::string_view::npos || !is_block(canonical_name(path.substr(0, dot)))) return nullptr;
    return find_program_flag(flags_, path.substr(dot + 1));
  }

  bool is_block(const std::string& key) const {
    const auto in_group = [&](const ProgramFlag& flag) { return canonical_name(flag.group) == key; };
    return key == "trainer" || key == "model" || key == "data" ||
           (!key.empty() && std::ranges::any_of(flags_, in_group));
  }

  bool holds_dotted_flags(const std::string& key) const {
    return std::ranges::any_of(
        flags_, [&](const ProgramFlag& flag) { return canonical_name(flag.key()).starts_with(key + "."); });
  }

  void keep(Setting setting) {
    for (const Setting& earlier : settings) {
      if (earlier.option != setting.option || earlier.flag != setting.flag) continue;
      misconfigured(file_, ": the key ", setting.option ? setting.option->name : setting.flag->key(),
                    " is given twice. Keep one.");
    }
    settings.push_back(std::move(setting));
  }

  [[noreturn]] void refuse_key(const std::string& path, bool in_trainer) const {
    const std::string last = path.substr(path.rfind('.') + 1);
    const std::string unknown = str(file_, ": the key ", excerpt(path), " is unknown.");
    if (in_trainer && find_program_flag(flags_, last)) {
      misconfigured(unknown, " It is the program's own option: move it out of the trainer block.");
    }
    if (find_option(last))
      misconfigured(unknown, " It is the Trainer's option: move it to the trainer block.");
    std::vector<std::string> known = option_names();
    known.emplace_back("trainer");
    for (const ProgramFlag& flag : flags_) known.push_back(flag.key());
    misconfigured(unknown, suggestion(last, known), " --print_config lists the keys.");
  }

  std::string file_;
  const std::vector<ProgramFlag>& flags_;
  bool skip_unknown_;
};

}  // namespace

std::vector<Setting> settings_from_file(const std::filesystem::path& path,
                                        const std::vector<ProgramFlag>& program_flags, bool skip_unknown) {
  FileSettings file(path.string(), program_flags, skip_unknown);
  const State config = read_config(path);
  if (config.size() == 0) rank_zero_warn(path.string() + " holds no options.");
  file.add_block("", config);
  // Nulls go first, so that `val_check_time: null` leaves the time that val_check_interval gives.
  std::ranges::stable_partition(file.settings, is_null_value, &Setting::value);
  return std::move(file.settings);
}

}  // namespace levin::internal
