#pragma once

#include <levin/optim/internal/stock_algorithms.h>
#include <levin/optim/optimizer_state.h>

#include <map>
#include <memory>
#include <vector>

namespace levin::internal {

/// Where the state of an optimizer class of the user's own is saved. None means that it could not be.
inline constexpr std::string_view kArchiveKey = "levin_archive";
/// Where the fields of an optimizer that is a FieldOwner are saved.
inline constexpr std::string_view kFieldsKey = "levin_fields";

/// Empty unless the optimizer is a FieldOwner.
optim::Fields own_fields(const torch::optim::Optimizer& optimizer);

/// Saved state that has been matched with an optimizer and checked. It still shares the saved tensors.
struct SavedOptimizer {
  struct Group {
    /// The saved values of the group's option fields.
    State options;
    std::map<std::string, double> notes;
  };

  /// Throws a CheckpointError if `saved` does not fit.
  SavedOptimizer(const torch::optim::Optimizer& optimizer, const State& saved,
                 const optim::ParameterNamer& namer);

  std::vector<Group> groups;
  std::vector<std::pair<torch::Tensor, std::unique_ptr<ParamState>>> states;
};

/// The names of the optimizer's parameters, in the order of `parameters_of`. Empty unless each has
/// one of its own.
std::vector<std::string> parameter_names(const torch::optim::Optimizer& optimizer,
                                         const optim::ParameterNamer& namer);

/// The saved ids of the parameters with these names. Empty if the saved names are of no help, and a
/// CheckpointError if only some of them match.
std::vector<State> ids_by_name(const State& saved_groups, const std::vector<std::string>& own_names);

}  // namespace levin::internal
