#pragma once

#include <levin/plugins/io/internal/byte_cursor.h>

#include <deque>
#include <string_view>
#include <vector>

namespace levin::internal {

/// One value of a pickle, recorded and not evaluated. It may be shared, and may contain itself.
struct PickleNode {
  enum class Kind : uint8_t {
    none,
    boolean,
    integer,
    real,         ///< `number` holds its bits.
    big_integer,  ///< `text` holds its bytes, little-endian in two's complement.
    text,         ///< Also bytes.
    list,         ///< Also sets.
    tuple,
    dict,        ///< `children` alternate between keys and values.
    global,      ///< `children` are the module and the name.
    persistent,  ///< The one child is the id of a storage.
    call,        ///< `children` are in the order of `Part`; a part that was not given is None.
  };
  enum Part : uint8_t { callee, arguments, state, list_items, dict_items };

  Kind kind = Kind::none;
  int64_t number = 0;
  std::string_view text = {};
  std::vector<uint32_t> children = {};
};

/// Its text points into the pickle's bytes.
struct PickleGraph {
  std::deque<PickleNode> nodes;
  std::vector<uint32_t> persistent;
  uint32_t root = 0;
  uint64_t instructions = 0;
};

/// Reads one pickle and leaves `input` behind it. Time and memory are linear in its length.
PickleGraph parse_pickle(ByteCursor& input, const FileLimits& limits);

}  // namespace levin::internal
