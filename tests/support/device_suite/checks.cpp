#include <levin/core/internal/text.h>

#include "support/device_suite/suite.h"

namespace levin::testing::device_checks {

void expect(bool holds, const std::string& claim) {
  if (!holds) throw std::runtime_error("Expected that " + claim + ".");
}

void expect_close(const torch::Tensor& got, const torch::Tensor& wanted, double tolerance,
                  const std::string& what) {
  const auto gap = (got - wanted).abs().max().item<double>();
  expect(gap <= tolerance,
         internal::str(what, " differ by at most ", tolerance, ", but they differ by ", gap));
}

}  // namespace levin::testing::device_checks
