// parity/check_tensorboard.py reads every kind of event with TensorBoard itself.
#include <levin/loggers/internal/background_writer.h>
#include <levin/loggers/internal/crc.h>
#include <levin/loggers/internal/events.h>
#include <levin/loggers/internal/log_text.h>
#include <levin/loggers/tensorboard_logger.h>

#include "support/checks.h"
#include "support/temp_dir.h"

#include <torch/types.h>

#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <set>

namespace levin::testing {
namespace {

using namespace std::string_literals;

std::vector<std::filesystem::path> event_files(const TempDir& folder) {
  const std::set<std::filesystem::path> sorted(std::filesystem::directory_iterator(folder.path()), {});
  return {sorted.begin(), sorted.end()};
}

std::vector<std::string> events_in(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  std::vector<std::string> events;
  for (size_t at = 0; at < bytes.size(); at += 16 + events.back().size()) {
    uint64_t size = 0;
    std::memcpy(&size, &bytes.at(at), sizeof(size));
    REQUIRE(at + 16 + size <= bytes.size());
    events.push_back(bytes.substr(at + 12, size));
  }
  return events;
}

TEST_CASE("tensors may change while the writer is at work on what was logged of them") {
  const TempDir folder;
  TensorBoardLogger logger({.flush_secs = 0.001});
  logger.start({.log_dir = folder.path()});
  const torch::Tensor values = torch::zeros({8, 8});
  for (int step = 0; step < 200; ++step) {
    logger.log_metrics({{"mean", 0.5}}, step);
    logger.log_histogram("histogram", values, step);
    logger.log_image("image", values, step);
    values.data_ptr<float>()[step % 64] += 0.25F;
  }
  logger.finalize("success");
  const std::vector<std::string> events = events_in(event_files(folder).at(0));
  for (const char* name : {"mean", "histogram", "image"})
    CHECK(std::ranges::count_if(
              events, [&](const std::string& event) { return event.find(name) != event.npos; }) == 200);
}

TEST_CASE("the checksums have their published check values") {
  CHECK(internal::castagnoli_crc("123456789") == 0xE3069283);
}

TEST_CASE("text survives decoding, and what is not UTF-8 is replaced") {
  const std::string text = "a\u00E9\u635F\U0001F600";
  CHECK(internal::decode_utf8(text) == U"a\u00E9\u635F\U0001F600");
  CHECK(internal::valid_utf8(text) == text);
  CHECK(internal::decode_utf8("\xC0\x80 \xED\xA0\x80 \xE6\x8D") ==
        U"\uFFFD\uFFFD \uFFFD\uFFFD\uFFFD \uFFFD\uFFFD");
}

TEST_CASE("one logger continues its event file, and a resume starts one that sorts later") {
  const TempDir folder;
  TensorBoardLogger first;
  for (const int64_t step : {0, 300}) {
    first.start({.log_dir = folder.path()});
    first.log_metrics({{"loss", 1.5}}, step);
    first.finalize("success");
  }
  REQUIRE(event_files(folder).size() == 1);
  const auto events = events_in(event_files(folder)[0]);
  REQUIRE(events.size() == 3);
  CHECK_THAT(events[0], Has("brain.Event:2"));
  CHECK_THAT(events[2], Has("loss\x15\0\0\xC0\x3F"s) && Catch::Matchers::EndsWith("\x10\xAC\x02"));

  TensorBoardLogger second;
  second.start({.log_dir = folder.path(), .resume_step = 6});
  second.save();
  REQUIRE(event_files(folder).size() == 2);
  CHECK(events_in(event_files(folder)[0]) == events);
  CHECK_THAT(events_in(event_files(folder)[1]).back(),
             Has(internal::restart_event().encoded()) && Catch::Matchers::EndsWith("\x10\x06"));
}

TEST_CASE("a call that logs nothing leaves no event file") {
  const TempDir folder;
  TensorBoardLogger logger;
  logger.start({.log_dir = folder.path()});
  logger.log_hyperparams(State::dict());
  logger.finalize("success");
  CHECK(event_files(folder).empty());
}

TEST_CASE("histograms and images hold the values at the time of the call") {
  const TempDir folder;
  TensorBoardLogger logger({.flush_secs = 1000, .histogram_bins = 2});
  logger.start({.log_dir = folder.path()});
  const torch::Tensor values = torch::tensor({0.0, 1.0, 4.0}, torch::kDouble);
  const torch::Tensor image = torch::full({1, 4}, 'x', torch::kByte);
  logger.log_histogram("h", values, 0);
  logger.log_image("i", image, 0);
  values.zero_();
  image.zero_();
  logger.finalize("success");
  const auto events = events_in(event_files(folder).at(0));
  CHECK_THAT(events.at(1), Has(internal::Proto().packed(6, {2, 4}).packed(7, {2, 1}).encoded()));
  const std::string& png = events.at(2);
  std::string row(5, '?');
  unsigned long size = row.size();
  const std::string stream = png.substr(png.find("IDAT") + 4);
  CHECK(uncompress(reinterpret_cast<unsigned char*>(row.data()), &size,
                   reinterpret_cast<const unsigned char*>(stream.data()), stream.size()) == Z_OK);
  CHECK(row == std::string("\0xxxx", 5));
  CHECK_THAT(png, Has("PNG") && Has("IEND\xAE\x42\x60\x82"));
}

TEST_CASE("the TensorBoard logger names what it cannot log or write") {
  CHECK_MISCONFIGURED(tensorboard_logger({.histogram_bins = 0}), Has("histogram_bins=0"));
  const TempDir folder;
  TensorBoardLogger logger;
  logger.start({.log_dir = folder / "run"});
  CHECK_MISCONFIGURED(logger.log_image("x", torch::zeros({8, 8, 3}), 0),
                      Has("\"x\"") && Has("Float[8, 8, 3]"));
  CHECK_MISCONFIGURED(logger.log_image("x", torch::zeros({8, 8}, torch::kLong), 0), Has("Long"));
  CHECK_MISCONFIGURED(logger.log_image("x", torch::zeros({0, 8}), 0), Has("[0, 8]"));
  CHECK_MISCONFIGURED(logger.log_histogram("x", {}, 0), Has("undefined"));
  std::filesystem::remove(folder / "run");
  logger.log_text("x", "y", 0);
  CHECK_ERROR(logger.finalize("success"), std::system_error, Has("run/events.out.tfevents"));
}

TEST_CASE("the background writer bounds what waits, and reports an error once") {
  std::atomic<int> done = 0;
  internal::BackgroundWriter writer(1000, [] {});
  writer.post([&] { ++done; }, 100);
  CHECK(done == 0);
  writer.post([&] { ++done; }, size_t{1} << 30U);
  CHECK(done == 2);

  writer.post([] { throw std::runtime_error("broken"); }, 0);
  writer.post([&] { ++done; }, 0);
  CHECK_ERROR(writer.drain(), std::runtime_error, Has("broken"));
  CHECK(done == 3);
  CHECK_NOTHROW(writer.drain());
}

}  // namespace
}  // namespace levin::testing
