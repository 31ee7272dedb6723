#pragma once

#include <levin/graph/internal/call_list.h>

#include <c10/util/FunctionRef.h>

namespace levin::internal {

/// By ValueId.
using Values = std::vector<c10::IValue>;

torch::jit::Stack boxed_arguments(const Call& call, const Values& values);
/// Makes one call through the dispatcher in the thread's present modes, and stores its results.
void run_call(const Call& call, Values& values);

/// Finds where each value is used for the last time, so that it can be let go there.
class LastUses {
 public:
  explicit LastUses(ValueId value_count) : last_(value_count) {}

  void note(ValueId id, size_t position) { last_[id] = std::max(last_[id].value_or(0), position); }
  void note(const std::vector<Operand>& operands, size_t position);
  /// After all notes: it is never let go.
  void keep(ValueId id) { last_[id].reset(); }
  /// For each of `count` positions, the values that nothing later uses.
  std::vector<std::vector<ValueId>> by_position(size_t count) const;

 private:
  std::vector<std::optional<size_t>> last_;
};

/// Runs a list through the dispatcher, so that autocast and autograd see its calls as they would the
/// original ones. Each value is let go after its last use.
class ListRunner {
 public:
  /// `list` must outlive the runner. `kept` are the values that the caller reads afterwards.
  ListRunner(const CallList& list, const std::vector<ValueId>& kept);

  /// `values` has `value_count` entries, with the inputs set. `device_type` is the one that the calls' modes
  /// speak of. `made` is told of each value just after its call, and may replace it. `done` is told the
  /// position of each call once it has run, or its segment has.
  void run(Values& values, torch::DeviceType device_type,
           c10::function_ref<void(ValueId, c10::IValue&)> made = nullptr,
           c10::function_ref<void(size_t)> done = nullptr) const;

 private:
  using Made = c10::function_ref<void(ValueId, c10::IValue&)>;

  void run_segment(const Segment& segment, Values& values, torch::DeviceType device_type, Made made) const;

  const CallList& list_;
  /// By call.
  std::vector<std::vector<ValueId>> last_uses_;
};

}  // namespace levin::internal
