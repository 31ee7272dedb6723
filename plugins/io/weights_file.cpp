#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/core/module.h>
#include <levin/plugins/io/internal/checkpoint_format.h>
#include <levin/plugins/io/internal/find_weights.h>
#include <levin/plugins/io/state_file.h>
#include <levin/plugins/io/weights_file.h>

namespace levin {

IncompatibleKeys load_weights(torch::nn::Module& module, const std::filesystem::path& path,
                              const LoadWeightsOptions& options) {
  const State saved = load_state(path);
  IncompatibleKeys skipped;
  try {
    const State weights = internal::find_weights(saved, module, options.prefix);
    skipped = load_state_dict(module, weights, {.strict = options.strict});
  } catch (const std::exception& error) {
    throw CheckpointError(
        internal::str("Cannot load the weights in ", path.string(), ". ", internal::message_of(error)));
  }
  if (!skipped.empty()) {
    rank_zero_warn(internal::str("Some weights in ", path.string(),
                                 " were not loaded. Missing: ", internal::list_names(skipped.missing_keys),
                                 ". Unexpected: ", internal::list_names(skipped.unexpected_keys),
                                 ". Misshapen: ", internal::list_names(skipped.misshapen_keys), "."));
  }
  return skipped;
}

void save_weights(const torch::nn::Module& module, const std::filesystem::path& path) {
  if (internal::to_lower(path.extension().string()) != ".ckpt") return save_state(state_dict(module), path);
  State checkpoint = State::dict(
      {{internal::kLightningVersionKey, internal::kLightningVersion}, {"state_dict", state_dict(module)}});
  if (const auto* own = dynamic_cast<const Module*>(&module); own != nullptr && own->hparams().size() > 0) {
    checkpoint.set("hparams_name", "kwargs");
    checkpoint.set("hyper_parameters", own->hparams());
  }
  save_state(checkpoint, path);
}

}  // namespace levin
