#pragma once

#include <levin/core/state.h>

#include <torch/optim/optimizer.h>

#include <functional>
#include <string>

// These serve LibTorch's optimizers and any Algorithm, such as Levin's. What another class keeps is saved
// through its `save` and `load` overrides; without them, a warning says that it is left out.
namespace levin::optim {

/// A parameter's name in its module, or an empty string.
using ParameterNamer = std::function<std::string(const torch::Tensor&)>;

/// What Python's `optimizer.state_dict()` returns, with `param_names` if every parameter has a name.
/// It shares the optimizer's tensors.
State state_dict(const torch::optim::Optimizer& optimizer, const ParameterNamer& namer = {});

/// Throws the CheckpointError that `load_state_dict` would throw.
void check_state_dict(const torch::optim::Optimizer& optimizer, const State& state,
                      const ParameterNamer& namer = {});

/// Replaces the optimizer's options and state with copies of the saved ones, laid out as by
/// `move_state`. Parameters are matched by name, or by position where either side has no names.
/// State that does not fit is a CheckpointError, and changes nothing.
void load_state_dict(torch::optim::Optimizer& optimizer, const State& state,
                     const ParameterNamer& namer = {});

/// Gives the state its parameter's device, strides and type. The float32 state of a 16-bit
/// parameter stays float32, since it may belong to a master weight.
void move_state(torch::optim::Optimizer& optimizer);

}  // namespace levin::optim
