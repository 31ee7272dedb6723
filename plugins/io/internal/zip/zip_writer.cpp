#include <levin/plugins/io/internal/byte_cursor.h>
#include <levin/plugins/io/internal/zip/crc32.h>
#include <levin/plugins/io/internal/zip/zip_format.h>
#include <levin/plugins/io/internal/zip/zip_writer.h>

#include <algorithm>

namespace levin::internal {
namespace {

constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kZipPaddingField = 0x4246;
constexpr uint64_t kZipAlignment = 64;

// What a local header and a directory entry have in common. The date is fixed, at 1 January 1980,
// so that equal states make equal files.
void append_entry_fields(std::string& bytes, uint32_t crc, size_t name_size, size_t extra_size) {
  constexpr uint16_t kFlags = 0, kTime = 0, kDate = 0x21;
  append_numbers(bytes, kZip64Version, kFlags, zip::kStored, kTime, kDate, crc, zip::kSeeWideField,
                 zip::kSeeWideField, static_cast<uint16_t>(name_size), static_cast<uint16_t>(extra_size));
}

std::string make_local_header(const std::string& name, uint64_t offset, uint64_t size, uint32_t crc) {
  constexpr size_t kFields = 24;
  const uint64_t unpadded_end = offset + zip::kLocalHeaderSize + name.size() + kFields;
  const size_t padding = (kZipAlignment - unpadded_end % kZipAlignment) % kZipAlignment;
  std::string header;
  append_numbers(header, zip::kLocalHeader);
  append_entry_fields(header, crc, name.size(), kFields + padding);
  header += name;
  append_numbers(header, zip::kWideField, uint16_t{16}, size, size);
  append_numbers(header, kZipPaddingField, static_cast<uint16_t>(padding));
  header.append(padding, '\0');
  return header;
}

}  // namespace

void ZipWriter::add(std::string_view name, std::string_view data) {
  const std::string path = "archive/" + std::string(name);
  const uint64_t offset = file_.size();
  const uint64_t size = data.size();

  const std::string_view first = data.substr(0, zip::kPieceSize);
  uint32_t crc = zip_crc32(first);
  file_.append(make_local_header(path, offset, size, crc));
  file_.append(first);
  for (size_t done = first.size(); done < size; done += zip::kPieceSize) {
    const std::string_view piece = data.substr(done, zip::kPieceSize);
    crc = zip_crc32(piece, crc);
    file_.append(piece);
  }
  if (first.size() < size) file_.overwrite(offset, make_local_header(path, offset, size, crc));

  constexpr uint16_t kCommentSize = 0, kDisk = 0, kTextFlags = 0;
  constexpr uint32_t kAttributes = 0;
  append_numbers(directory_, zip::kDirectoryEntry, kZip64Version);
  append_entry_fields(directory_, crc, path.size(), 28);
  append_numbers(directory_, kCommentSize, kDisk, kTextFlags, kAttributes, zip::kSeeWideField);
  directory_ += path;
  append_numbers(directory_, zip::kWideField, uint16_t{24}, size, size, offset);
  ++count_;
}

void ZipWriter::finish() {
  const uint64_t offset = file_.size();
  const uint64_t size = directory_.size();
  const auto narrow = [](uint64_t value) {
    return static_cast<uint32_t>(std::min<uint64_t>(value, zip::kSeeWideField));
  };
  const auto short_count = static_cast<uint16_t>(std::min<uint64_t>(count_, 0xFFFF));
  constexpr uint32_t kDisk = 0, kDisks = 1;
  constexpr uint16_t kCommentSize = 0;
  append_numbers(directory_, zip::kEnd64, uint64_t{zip::kEnd64Size - 12}, kZip64Version, kZip64Version, kDisk,
                 kDisk, count_, count_, size, offset);
  append_numbers(directory_, zip::kEnd64Locator, kDisk, offset + size, kDisks);
  append_numbers(directory_, zip::kEnd, kDisk, short_count, short_count, narrow(size), narrow(offset),
                 kCommentSize);
  file_.append(directory_);
}

}  // namespace levin::internal
