#include <levin/plugins/training_type/internal/dp/scatter_gather.h>

#include "support/checks.h"

namespace levin::testing {
namespace {

using internal::gather_batch;
using internal::scatter_batch;

Batch five_named_samples() {
  std::vector<Batch> names;
  for (const char* name : {"a", "b", "c", "d", "e"}) names.push_back(Batch::value(std::string(name)));
  return Batch::dict({{"x", Batch{torch::arange(10.0).view({5, 2}), torch::arange(5)}},
                      {"names", Batch::list(names)},
                      {"table", torch::ones({3})},
                      {"rate", torch::tensor(0.5)},
                      {"note", Batch::value(7)},
                      {"nothing", Batch()}});
}

}  // namespace

TEST_CASE("a nested batch is split where it has one entry a sample, and shared elsewhere") {
  const auto chunks = scatter_batch(five_named_samples(), 3);
  REQUIRE(chunks.size() == 3);
  CHECK(chunks[0].rows == 2);
  CHECK(chunks[2].rows == 1);
  const Batch& second = chunks[1].batch;
  CHECK(second.at("x")[1].equal(torch::tensor({2, 3})));
  CHECK(second.at("names").size() == 2);
  CHECK(second.at("names").at(0).as<std::string>() == "c");
  CHECK(second["table"].numel() == 3);
  CHECK(second["rate"].item<double>() == 0.5);
  CHECK(second.at("note").as<int>() == 7);
}

TEST_CASE("a batch makes no more chunks than it has samples") {
  CHECK(scatter_batch(torch::ones({2, 3}), 4).size() == 2);
  CHECK(scatter_batch(torch::ones({0, 3}), 4).size() == 1);
  CHECK(scatter_batch(Batch::value(1), 4).size() == 1);
  // Two tensors of two samples are not two samples.
  CHECK(scatter_batch({torch::ones({2}), torch::ones({2})}, 2)[1].batch.describe() == "[Float[1], Float[1]]");
}

TEST_CASE("joining undoes splitting") {
  const Batch batch = five_named_samples();
  const Batch joined = gather_batch(scatter_batch(batch, GENERATE(1, 2, 4, 8)));
  CHECK(joined.keys() == batch.keys());
  CHECK(joined.at("x")[0].equal(batch.at("x")[0]));
  CHECK(joined.at("names").size() == 5);
  CHECK(joined.at("names").at(4).as<std::string>() == "e");
  CHECK(joined["rate"].item<double>() == Approx(0.5));
  CHECK(joined.at("note").as<int>() == 7);
}

TEST_CASE("scalars join as their mean by rows, or as a vector if they are integers") {
  CHECK(gather_batch({{torch::tensor(1.0), 3}, {torch::tensor(5.0), 1}}).tensor().item<double>() == 2);
  CHECK(gather_batch({{torch::tensor(1), 3}, {torch::tensor(5), 1}}).tensor().equal(torch::tensor({1, 5})));
}

TEST_CASE("outputs that do not fit together are refused, with both shapes") {
  CHECK_MISCONFIGURED(gather_batch({{torch::ones({2, 3}), 2}, {torch::ones({2, 4}), 2}}),
                      Has("Float[2, 3]") && Has("Float[2, 4]"));
  CHECK_MISCONFIGURED(gather_batch({{torch::ones({2}), 2}, {Batch(), 2}}), Has("empty"));
}

}  // namespace levin::testing
