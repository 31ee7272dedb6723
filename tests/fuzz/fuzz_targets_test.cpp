#include "support/checks.h"
#include "support/repeatable.h"
#include "targets/targets.h"

#include <catch2/generators/catch_generators_range.hpp>

namespace levin::testing {
namespace {

TEST_CASE("Each parser keeps its properties on its seeds, and on seeded changes to them") {
  const FuzzTarget target = GENERATE(from_range(fuzz_targets()));
  CAPTURE(target.name);
  const std::vector<std::string> seeds = target.seeds();
  for (const std::string& seed : seeds) {
    CAPTURE(seed.substr(0, 200));
    CHECK(target.run(seed));
  }
  auto random = repeatable<std::mt19937>(4);
  int refused = 0;
  for (int round = 0; round < 300; ++round) {
    std::string bytes = seeds[random() % seeds.size()];
    const size_t from = random() % bytes.size(), to = random() % bytes.size(), size = 1 + random() % 3;
    const std::string piece = bytes.substr(from, size);
    bytes.replace(to, round % 2 == 0 ? piece.size() : 0, piece);
    CAPTURE(round);
    if (!target.run(bytes)) ++refused;
  }
  CHECK(refused > 0);
}

}  // namespace
}  // namespace levin::testing
