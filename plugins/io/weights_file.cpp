#include <levin/core/internal/text.h>
#include <levin/core/messages.h>
#include <levin/core/module.h>
#include <levin/plugins/io/internal/checkpoint_format.h>
#include <levin/plugins/io/internal/file_limits.h>
#include <levin/plugins/io/internal/tensor_bytes.h>
#include <levin/plugins/io/state_file.h>
#include <levin/plugins/io/weights_file.h>

#include <map>

namespace levin {
namespace {

// Training scripts keep the weights beside other things, under one of a few names.
State find_weights_in(const State& saved) {
  for (const char* key : {"state_dict", "model_state_dict", "model", "module"}) {
    if (const State* inner = saved.find(key); inner != nullptr && inner->is_dict())
      return find_weights_in(*inner);
  }
  const State& model = saved.contains("model") ? saved["model"] : saved;
  if (model.kind() == State::Kind::opaque) {
    internal::file_fault("It holds a whole pickled ", internal::quoted_excerpt(model.as_string()),
                         ", which only its own code can rebuild. Save its state_dict() in Python.");
  }
  return saved;
}

// torch.compile adds "_orig_mod." wherever it is applied, and DDP adds "module." in front. They come
// off one at a time, since the module may have a child that is really named so.
std::optional<std::string> match_wrapped_name(std::string name, std::string_view prefix, const State& own) {
  constexpr std::string_view kCompiled = "_orig_mod.", kParallel = "module.";
  constexpr int kMostWrappers = 8;
  for (int removed = 0; removed <= kMostWrappers; ++removed) {
    if (name.starts_with(prefix) && own.contains(name.substr(prefix.size())))
      return name.substr(prefix.size());
    if (const size_t at = name.find(kCompiled); at != std::string::npos) {
      name.erase(at, kCompiled.size());
    } else if (name.starts_with(prefix) && name.compare(prefix.size(), kParallel.size(), kParallel) == 0) {
      name.erase(prefix.size(), kParallel.size());
    } else if (name.starts_with(kParallel)) {
      name.erase(0, kParallel.size());
    } else {
      break;
    }
  }
  return std::nullopt;
}

State rename_weights(const State& saved, std::string_view prefix, const State& own) {
  if (!saved.is_dict()) return saved;
  State renamed = State::dict();
  for (const State& key : saved.keys()) {
    const std::string name = key.is_string() ? key.as_string() : internal::str(key);
    const auto match = match_wrapped_name(name, prefix, own);
    const std::string plain = match ? std::string(prefix) + *match : "";
    if (match && !renamed.contains(*match) && (plain == name || !saved.contains(plain))) {
      renamed.set(*match, saved[key]);
    } else if (name.starts_with(prefix)) {
      renamed.set(name.substr(prefix.size()), saved[key]);
    }
  }
  return renamed;
}

// Files often hold only one name of a tied weight, and old ones have no batch norm counters.
void add_implied_weights(State& weights, const State& own) {
  std::map<std::vector<int64_t>, State> given;
  for (const State& name : own.keys()) {
    if (weights.contains(name)) given.emplace(internal::view_identity(own[name].as_tensor()), weights[name]);
  }
  for (const State& name : own.keys()) {
    if (weights.contains(name)) continue;
    if (const auto twin = given.find(internal::view_identity(own[name].as_tensor())); twin != given.end()) {
      weights.set(name, twin->second);
    } else if (name.as_string().ends_with("num_batches_tracked")) {
      weights.set(name, own[name]);
    }
  }
}

// A copy that failed half-way would leave the module changed, and one from complex to real would
// drop half of each value. Such weights become opaque, and so count as misshapen.
void hide_unconvertible_weights(State& weights, const State& own) {
  for (const State& name : own.keys()) {
    const State* given = weights.find(name);
    if (given == nullptr || !given->is_tensor()) continue;
    const torch::ScalarType from = given->as_tensor().scalar_type(), to = own[name].as_tensor().scalar_type();
    const bool packed = from == c10::kFloat4_e2m1fn_x2 || to == c10::kFloat4_e2m1fn_x2;
    if (from != to && (packed || (c10::isComplexType(from) && !c10::isComplexType(to)))) {
      weights.set(name, State::opaque(internal::str(*given), {}));
    }
  }
}

}  // namespace

IncompatibleKeys load_weights(torch::nn::Module& module, const std::filesystem::path& path,
                              const LoadWeightsOptions& options) {
  const State saved = load_state(path);
  const State own = state_dict(module);
  IncompatibleKeys skipped;
  try {
    State weights = rename_weights(find_weights_in(saved), options.prefix, own);
    if (weights.is_dict()) {
      add_implied_weights(weights, own);
      hide_unconvertible_weights(weights, own);
    }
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
