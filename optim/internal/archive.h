#pragma once

#include <levin/core/state.h>

#include <torch/optim/optimizer.h>
#include <torch/serialize/archive.h>

// LibTorch's archives hold TorchScript, which runs when they are opened. A checkpoint therefore holds
// their values alone, and the only archives that Levin opens are ones that it has just made.
namespace levin::internal {

/// An archive's values, as a dict in which nested archives are dicts too.
State read_archive(torch::serialize::InputArchive& archive);
void write_archive(const State& values, torch::serialize::OutputArchive& archive);

/// Whether the optimizer may keep state that only its `save` and `load` reach. That is a class of the
/// user's own that is no Algorithm, or one that derives from LibTorch's and is no FieldOwner.
bool may_hide_state(const torch::optim::Optimizer& optimizer);

/// What such an optimizer's `save` writes, or None if that is no more than its fields hold.
State hidden_state(const torch::optim::Optimizer& optimizer);
/// Calls its `load`, with all tensors on the device of its parameters.
void load_hidden_state(torch::optim::Optimizer& optimizer, const State& values);
/// Does both. Call it before `move_state`, and only if the parameters have changed their device.
void move_hidden_state(torch::optim::Optimizer& optimizer);

/// Warns, once for each class, if what the optimizer may keep cannot be saved or moved.
void check_hidden_state(const torch::optim::Optimizer& optimizer);
void warn_of_lost_state(const torch::optim::Optimizer& optimizer);

/// The CPU if the optimizer has no parameters.
torch::Device first_device(const torch::optim::Optimizer& optimizer);

}  // namespace levin::internal
