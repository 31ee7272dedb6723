#include <levin/parsing/internal/config_file.h>
#include <levin/trainer/internal/options/config_text.h>
#include <levin/trainer/internal/options/table.h>

namespace levin::internal {

std::string config_text(const TrainerOptions& options) {
  State trainer = State::dict();
  for (const OptionSpec& option : option_table()) {
    const State value = option.write(options);
    const bool redundant = option.is_alias && (value == option.write({}) ||
                                               value == find_option(option.rivals.front())->write(options));
    if (!redundant) trainer.set(option.name, value);
  }
  State config = options.program_options.is_dict() ? options.program_options : State::dict();
  config.set("trainer", trainer);
  return format_config(config);
}

}  // namespace levin::internal
