#pragma once

#include <cstdint>
#include <string_view>

namespace rondo {

// This is FNV-1a, which gives the same on every machine. It guards only against accidents.
constexpr uint64_t hash_of(std::string_view bytes, uint64_t hash = 0xCBF29CE484222325) {
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  return hash;
}

}  // namespace rondo
