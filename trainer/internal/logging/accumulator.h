#pragma once

#include <levin/core/collectives.h>
#include <levin/core/state.h>

#include <span>

namespace levin::internal {

/// A logged number: on the host, or a float64 scalar that is still on its device.
struct Number {
  double host = 0;
  torch::Tensor pending = {};

  /// Copies the value of a one-element tensor, without waiting for a device.
  static Number of(const torch::Tensor& value);
};

/// Brings numbers to the host, with one copy for all.
void read_numbers(std::span<Number* const> numbers);

/// Folds weighted numbers into one, each where it is.
class Accumulator {
 public:
  explicit Accumulator(ReduceOp op = ReduceOp::mean) : op_(op) {}

  ReduceOp op() const { return op_; }
  bool empty() const { return count_ == 0; }
  /// Only a mean uses `weight`.
  void add(const Number& value, double weight);
  /// The part that is on a device. Once `read_numbers` has read it, nothing here syncs.
  Number& device_part() { return device_part_; }

  double value();
  State state_dict();
  void merge(const State& other);

 private:
  void fold(double value);
  void settle();

  ReduceOp op_;
  int64_t count_ = 0;
  double weight_ = 0;
  std::optional<double> host_part_;
  Number device_part_;
  bool has_device_part_ = false;
};

}  // namespace levin::internal
