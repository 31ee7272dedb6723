#include <levin/core/internal/access.h>
#include <levin/core/internal/call_label.h>
#include <levin/core/internal/text.h>
#include <levin/trainer/internal/logging/epoch_values.h>

#include <algorithm>

namespace levin::internal {
namespace {

// Only here does a state from a checkpoint meet its metric.
torch::Tensor value_across_resume(const std::string& name, const Metric& metric,
                                  const std::vector<State>& states) {
  try {
    return metric.compute_from(states);
  } catch (const std::exception& error) {
    throw CheckpointError(str("The metric '", name,
                              "' cannot be computed from its states before and after the resume. ",
                              message_of(error)));
  }
}

}  // namespace

void EpochValues::Entry::add(const std::shared_ptr<Metric>& metric) {
  if (std::ranges::find(metrics, metric) == metrics.end()) metrics.push_back(metric);
  if (std::vector<State>& lent = Access::earlier_parts(*metrics.front()); lent.empty()) lent = restored;
}

void EpochValues::take_back_metric_parts() {
  for (const auto& [name, entry] : entries_) {
    if (!entry.metrics.empty()) Access::earlier_parts(*entry.metrics.front()).clear();
  }
}

std::vector<State> EpochValues::Entry::metric_states() const {
  std::vector<State> states = restored;
  for (const auto& metric : metrics) states.push_back(metric->state_dict());
  return states;
}

EpochValues::Entry& EpochValues::entry(const Audience& audience, ReduceOp op) {
  Entry& found = entries_.try_emplace(audience.plain_name(), audience, Accumulator(op)).first->second;
  if (found.numbers.op() != op) {
    if (!found.numbers.empty())
      misconfigured("'", audience.plain_name(), "' was logged with two different reduce_fx.");
    found.numbers = Accumulator(op);
  }
  found.audience = audience;
  return found;
}

State EpochValues::state_dict() {
  std::vector<Number*> device_parts;
  device_parts.reserve(entries_.size());
  for (auto& [name, entry] : entries_) device_parts.push_back(&entry.numbers.device_part());
  read_numbers(device_parts);

  State state = State::list();
  for (auto& [name, entry] : entries_) {
    std::vector<State> metrics = entry.metric_states();
    if (entry.numbers.empty() && metrics.empty()) continue;
    state.push_back(State::dict({{"stem", entry.audience.stem},
                                 {"suffix", entry.audience.suffix},
                                 {"forked", entry.audience.forked},
                                 {"logger", entry.audience.logger},
                                 {"prog_bar", entry.audience.prog_bar},
                                 {"op", static_cast<int>(entry.numbers.op())},
                                 {"numbers", entry.numbers.state_dict()},
                                 {"metrics", State::list(std::move(metrics))}}));
  }
  return state;
}

void EpochValues::merge(const State& other) {
  for (const State& saved : other.values()) {
    const Audience audience{.logger = saved["logger"].as_bool(),
                            .prog_bar = saved["prog_bar"].as_bool(),
                            .forked = saved["forked"].as_bool(),
                            .stem = saved["stem"].as_string(),
                            .suffix = saved["suffix"].as_string()};
    const int64_t op = saved["op"].as_int();
    if (op < 0 || op > static_cast<int>(ReduceOp::max))
      throw CheckpointError(str("No reduction has the number ", op, "."));
    Entry& target = entry(audience, static_cast<ReduceOp>(op));
    target.numbers.merge(saved["numbers"]);
    for (const State& metric : saved["metrics"].values()) target.restored.push_back(metric);
  }
}

std::vector<EpochValues::Result> EpochValues::reduce(Collectives& collectives) {
  const CallLabel label("the reduction of logged values");
  EpochValues all;
  for (const State& part : collectives.all_gather_state(state_dict())) all.merge(part);

  // Only a rank that logged a metric has an object that can compute it.
  bool any_metric = false;
  State computed = State::dict();
  for (const auto& [name, entry] : all.entries_) {
    if (entry.restored.empty()) continue;
    any_metric = true;
    const auto own = entries_.find(name);
    if (own == entries_.end() || own->second.metrics.empty()) continue;
    const Metric& metric = *own->second.metrics.front();
    const torch::Tensor value = own->second.restored.empty()
                                    ? metric.compute_from(entry.restored)
                                    : value_across_resume(name, metric, entry.restored);
    if (value.numel() != 1)
      misconfigured("log(\"", name, "\") needs a metric of one number, but it computes ", value.sizes(), ".");
    computed.set(name, value.item<double>());
  }
  const std::vector<State> answers =
      any_metric ? collectives.all_gather_state(computed) : std::vector<State>();

  std::vector<Result> results;
  for (auto& [name, entry] : all.entries_) {
    if (!entry.numbers.empty()) results.push_back({entry.audience, entry.numbers.value()});
    const auto answer =
        std::ranges::find_if(answers, [&key = name](const State& given) { return given.contains(key); });
    if (answer != answers.end()) {
      results.push_back({entry.audience, (*answer)[name].as_double()});
    } else if (!entry.restored.empty() && fallback_.contains(name)) {
      results.push_back({entry.audience, fallback_[name]});
    }
  }
  return results;
}

void EpochValues::clear() {
  take_back_metric_parts();
  fallback_ = {};
  for (auto& [name, entry] : entries_) {
    entry.numbers = Accumulator(entry.numbers.op());
    entry.restored.clear();
    for (const auto& metric : std::exchange(entry.metrics, {})) metric->reset();
  }
}

}  // namespace levin::internal
