#include <levin/core/collectives.h>

#include "support/checks.h"

namespace levin::testing {
namespace {

TEST_CASE("An exchange that a group of several ranks has not overridden is refused") {
  struct Pair : Collectives {
    int world_size() const override { return 2; }
  } pair;
  const torch::Tensor one = torch::ones({1});
  CHECK_MISCONFIGURED(pair.barrier(), Has("override barrier"));
  CHECK_MISCONFIGURED(pair.broadcast(one), Has("override broadcast"));
  CHECK_MISCONFIGURED(pair.all_reduce(one), Has("override all_reduce"));
  CHECK_MISCONFIGURED(pair.all_gather(one), Has("override all_gather"));
  CHECK_MISCONFIGURED(pair.broadcast_state(1), Has("override broadcast_state"));
  CHECK_MISCONFIGURED(pair.all_gather_state(1), Has("override all_gather_state"));
}

TEST_CASE("One process takes and refuses the arguments that several do") {
  Collectives alone;
  CHECK_FALSE(alone.broadcast({}).defined());
  CHECK_FALSE(alone.all_gather({}).at(0).defined());
  CHECK_MISCONFIGURED(alone.broadcast(torch::ones({1}), 1), Has("source=1"));
  CHECK_MISCONFIGURED(alone.all_reduce({}), Has("undefined"));
  CHECK_MISCONFIGURED(alone.reduce_scatter({}), Has("undefined"));
  CHECK_MISCONFIGURED(alone.all_gather_into_tensor(torch::ones({})), Has("scalar"));
}

TEST_CASE("A group with the basic exchanges gets reduce_scatter and all_gather_into_tensor") {
  struct Second : Collectives {
    int global_rank() const override { return 1; }
    int world_size() const override { return 2; }
    torch::Tensor all_reduce(const torch::Tensor& tensor, ReduceOp) override { return 2 * tensor; }
    std::vector<torch::Tensor> all_gather(const torch::Tensor& tensor) override {
      return {torch::tensor({7}), tensor};
    }
  } second;
  CHECK(second.reduce_scatter(torch::arange(4), ReduceOp::sum).equal(torch::tensor({4, 6})));
  CHECK(second.reduce_scatter(torch::ones({0})).numel() == 0);
  CHECK_MISCONFIGURED(second.reduce_scatter(torch::arange(3)), Has("[3]") && Has("2 ranks"));
  CHECK(second.all_gather_into_tensor(torch::tensor({8})).equal(torch::tensor({7, 8})));
  CHECK_MISCONFIGURED(second.all_gather_into_tensor(torch::arange(2)), Has("Long[2]") && Has("Long[1]"));
}

}  // namespace
}  // namespace levin::testing
