#include <levin/core/errors.h>
#include <levin/loggers/internal/metrics_csv.h>

#include "fashion_mnist.h"
#include "support/temp_dir.h"
#include "targets.h"

namespace levin::testing {
namespace {

std::filesystem::path fresh_file(const char* name, std::string_view bytes) {
  static const TempDir folder;
  std::filesystem::remove(folder / name);  // Emptying a file in place makes some file systems sync it.
  write_file(folder / name, bytes);
  return folder / name;
}

// The reader knows each file by its size and its CRC-32, so other bytes can be made to pass for it.
constexpr size_t kIdxImagesSize = 16 + size_t{10'000} * 28 * 28;
constexpr size_t kIdxLabelsSize = 8 + 10'000;
constexpr uint32_t kIdxImagesCrc = 0x678fe0b1;
constexpr uint32_t kIdxLabelsCrc = 0x80142c1f;
constexpr uint32_t kCrcPolynomial = 0xedb88320;

uint32_t bitwise_crc(std::string_view bytes) {
  uint32_t state = ~0U;
  for (const char byte : bytes) {
    state ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) state = (state >> 1) ^ ((state & 1) * kCrcPolynomial);
  }
  return ~state;
}

std::string little_endian(uint64_t value, int size) {
  std::string bytes;
  for (int byte = 0; byte < size; ++byte) bytes += static_cast<char>(value >> (8 * byte));
  return bytes;
}

// The last four bytes follow from running the checksum backwards.
std::string bytes_with_crc(size_t size, uint32_t crc) {
  std::string start(size - 4, '\0');
  for (size_t i = 0; i < start.size(); ++i) start[i] = static_cast<char>(i % 10);
  uint32_t state = ~crc;
  for (int bit = 0; bit < 32; ++bit)
    state = (state >> 31) != 0 ? (state ^ kCrcPolynomial) << 1 | 1 : state << 1;
  return start + little_endian(state ^ ~bitwise_crc(start), 4);
}

// The input is the file of labels, which is the small one.
bool fuzz_idx(std::string_view bytes) {
  static const auto images =
      fresh_file("t10k-images-idx3-ubyte", bytes_with_crc(kIdxImagesSize, kIdxImagesCrc));
  const std::filesystem::path file = fresh_file("t10k-labels-idx1-ubyte", bytes);
  const bool genuine = bytes.size() == kIdxLabelsSize && bitwise_crc(bytes) == kIdxLabelsCrc;
  const bool packed = bytes.starts_with("\x1f\x8b");
  torch::Tensor labels;
  try {
    labels = fashion_mnist::read_test(images.parent_path()).labels.to(torch::kByte);
  } catch (const std::runtime_error& error) {
    const std::string_view message = error.what();
    require_property(message.starts_with(file.string()), "The refusal does not name the file: ", message);
    require_property(packed || !genuine, "A file of the right size and checksum is refused: ", message);
    return false;
  }
  require_property(packed || genuine, "A file of the wrong size or checksum is taken.");
  const std::string_view read(static_cast<const char*>(labels.const_data_ptr()), labels.nbytes());
  require_property(packed ? read.size() == kIdxLabelsSize - 8 : read == bytes.substr(8),
                   "The labels are not the file's.");
  return true;
}

bool fuzz_metrics_csv(std::string_view bytes) {
  const std::filesystem::path file = fresh_file("metrics.csv", bytes);
  const auto resume_step = bytes.size() % 2 == 0 ? std::nullopt : std::optional<int64_t>(5);
  std::optional<internal::MetricsCsv> log;
  try {
    log.emplace(file, resume_step);
  } catch (const MisconfigurationException&) {
    require_property(read_file(file) == bytes, "A file that was refused has changed.");
    return false;
  }
  log->add({{"loss", 0.123456789}}, 5);
  std::string before = read_file(file);
  try {
    log->flush();
    before = read_file(file);
    // A later run must find the row, whatever stood before it.
    internal::MetricsCsv(file, 6).tidy();
  } catch (const MisconfigurationException&) {
    require_property(read_file(file) == before, "A file that was refused has changed.");
    return false;
  }
  require_property(read_file(file).find("0.123456789") != std::string::npos, "A logged value is lost.");
  return true;
}

std::vector<std::string> idx_seeds() {
  using namespace std::string_literals;
  const std::string labels = bytes_with_crc(kIdxLabelsSize, kIdxLabelsCrc);
  // A gzip stream of one stored block.
  const std::string packed = "\x1f\x8b\x08\0\0\0\0\0\0\x03\x01"s + little_endian(labels.size(), 2) +
                             little_endian(~labels.size(), 2) + labels + little_endian(kIdxLabelsCrc, 4) +
                             little_endian(labels.size(), 4);
  return {labels, packed};
}

std::vector<std::string> metrics_csv_seeds() {
  return {"epoch,loss,step\n0,0.5,3\n0,0.25,7\n1,0.1", "step,\"a,\"\"b\"\"\",'=sum\n\n\n4,1,2\n",
          "\xEF\xBB\xBF\"acc\",\"step\"\r\n0.5,1\r\n"};
}

}  // namespace

std::vector<FuzzTarget> data_fuzz_targets() {
  return {{"idx", fuzz_idx, idx_seeds}, {"metrics_csv", fuzz_metrics_csv, metrics_csv_seeds}};
}

}  // namespace levin::testing
