#include <levin/plugins/io/internal/checkpoint_format.h>
#include <levin/trainer/internal/checkpoints/checkpoint_edits.h>

#include <algorithm>
#include <unordered_map>

namespace levin::internal {
namespace {

/// Where weight averaging keeps the weights in training, and the unrounded average.
constexpr const char* kWeightCopies[] = {"current_model_state", "float32_average"};

State entry_or_none(const State& dict, const State& key) {
  const State* entry = dict.find(key);
  return entry != nullptr ? *entry : State();
}

/// `before` with the weights and their copies cloned, since an edit may write into a tensor.
State with_cloned_weights(State before) {
  const auto clone = [&](const char* key) {
    before.set(key, before[key].map_tensors([](const torch::Tensor& weight) { return weight.clone(); }));
  };
  if (!before.contains(kWeightCopies[0])) return before;
  clone("state_dict");
  for (const char* key : kWeightCopies) {
    if (before.contains(key)) clone(key);
  }
  return before;
}

/// The name that each weight of `after` had, where its values are unchanged; None for a new value.
std::vector<State> earlier_names(const State& before, const State& values, const State& after) {
  std::unordered_map<const void*, State> by_tensor;
  for (const State& name : before.keys()) {
    if (before[name].is_tensor()) by_tensor.emplace(before[name].as_tensor().unsafeGetTensorImpl(), name);
  }
  std::vector<State> names(after.size());
  for (size_t i = 0; i < names.size(); ++i) {
    const State& weight = after.values()[i];
    const auto moved =
        weight.is_tensor() ? by_tensor.find(weight.as_tensor().unsafeGetTensorImpl()) : by_tensor.end();
    const State name = moved != by_tensor.end() ? moved->second : after.keys()[i];
    if (entry_or_none(values, name) == weight) names[i] = name;
  }
  return names;
}

void carry_weights(const State& before, const State& values, State& after) {
  const State weights = after["state_dict"];
  const std::vector<State> names = earlier_names(before["state_dict"], values["state_dict"], weights);
  for (const char* key : kWeightCopies) {
    if (!after.contains(key) || !values.contains(key)) continue;
    State copy = State::dict();
    for (size_t i = 0; i < names.size(); ++i) {
      const State& name = weights.keys()[i];
      const State own = entry_or_none(after[key], name);
      if (!own.is_none() && own != entry_or_none(values[key], name)) {
        copy.set(name, own);
      } else if (names[i].is_none()) {
        copy.set(name, weights.values()[i]);
      } else if (const State* kept = values[key].find(names[i])) {
        copy.set(name, *kept);
      }
    }
    after.set(key, std::move(copy));
  }
}

void carry_into_own_state(const State& before, State& after) {
  State own = after[kLevinKey];
  const auto changed = [&](const char* key) {
    return before.contains(key) && before[key] != entry_or_none(after, key);
  };
  const auto untouched = [&](const char* key) {
    return own.contains(key) && own[key] == entry_or_none(before[kLevinKey], key);
  };
  if (changed("MixedPrecision") && untouched("precision_state")) {
    State scaler = entry_or_none(after, "MixedPrecision");
    const State* masters = own["precision_state"].find("master_weights");
    if (masters != nullptr && scaler.size() > 0) scaler.set("master_weights", *masters);
    own.set("precision_state", std::move(scaler));
  }
  const bool had_epoch = entry_or_none(before, "epoch").kind() == State::Kind::integer;
  if (had_epoch && changed("epoch") && after.contains("epoch") && untouched("progress")) {
    // After an epoch's end, the progress is one ahead of the epoch that names the checkpoint.
    State progress = own["progress"];
    const bool ahead = progress["epoch"] != before["epoch"];
    progress.set("epoch", std::min(after["epoch"].as_int(), INT64_MAX - 1) + (ahead ? 1 : 0));
    own.set("progress", std::move(progress));
  }
  after.set(kLevinKey, std::move(own));
}

}  // namespace

void edit_checkpoint(State& checkpoint, const std::function<void(State&)>& edit) {
  const State before = checkpoint;
  const State values = with_cloned_weights(before);
  edit(checkpoint);
  if (before.contains(kWeightCopies[0]) && checkpoint.contains("state_dict"))
    carry_weights(before, values, checkpoint);
  if (before.contains(kLevinKey) && checkpoint.contains(kLevinKey)) carry_into_own_state(before, checkpoint);
}

}  // namespace levin::internal
