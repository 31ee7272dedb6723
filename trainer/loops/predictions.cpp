#include <levin/core/internal/call_label.h>
#include <levin/core/internal/text.h>
#include <levin/trainer/loops/predictions.h>

namespace levin::internal {
namespace {

State to_state(const Batch& batch) {
  if (batch.is_none()) return {};
  if (batch.is_tensor()) return batch.tensor();
  if (batch.holds<std::string>()) return batch.as<std::string>();
  if (batch.holds<int64_t>()) return batch.as<int64_t>();
  if (batch.holds<double>()) return batch.as<double>();
  if (batch.holds<bool>()) return batch.as<bool>();
  if (batch.is_value()) {
    misconfigured("predict_step returned a ", batch.describe(),
                  ", which cannot be sent between ranks. Return tensors, ",
                  "std::string, int64_t, double or bool, or pass gather_predictions = false.");
  }
  State state = batch.is_dict() ? State::dict() : State::list();
  for (size_t i = 0; i < batch.size(); ++i) {
    if (batch.is_dict()) {
      state.set(batch.keys()[i], to_state(batch.values()[i]));
    } else {
      state.push_back(to_state(batch.values()[i]));
    }
  }
  return state;
}

Batch to_batch(const State& state) {
  if (state.is_tensor()) return state.as_tensor();
  if (state.is_string()) return Batch::value(state.as_string());
  if (state.kind() == State::Kind::integer) return Batch::value(state.as_int());
  if (state.kind() == State::Kind::real) return Batch::value(state.as_double());
  if (state.kind() == State::Kind::boolean) return Batch::value(state.as_bool());
  if (state.is_dict()) {
    Batch batch = Batch::dict({});
    for (const State& key : state.keys()) batch.set(key.as_string(), to_batch(state[key]));
    return batch;
  }
  if (state.is_none()) return {};
  std::vector<Batch> items;
  items.reserve(state.size());
  for (const State& item : state.values()) items.push_back(to_batch(item));
  return Batch::list(std::move(items));
}

}  // namespace

std::vector<Batch> gather_predictions(std::vector<Batch> own, Collectives& collectives) {
  if (collectives.world_size() == 1) return own;
  const CallLabel label("the gathering of predictions");
  const std::vector<State> ranks = collectives.all_gather_state(to_state(Batch::list(std::move(own))));
  size_t longest = 0;
  for (const State& rank : ranks) longest = std::max(longest, rank.size());
  std::vector<Batch> all;
  for (size_t turn = 0; turn < longest; ++turn) {
    for (const State& rank : ranks) {
      if (turn < rank.size()) all.push_back(to_batch(rank[turn]));
    }
  }
  return all;
}

}  // namespace levin::internal
