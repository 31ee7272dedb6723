// What Levin and its tests call of zlib 1.2.9 and newer, for machines that have the library without its
// header.
#pragma once

#include <cstddef>

#define Z_OK 0
#define Z_BEST_SPEED 1

extern "C" {
unsigned long crc32_z(unsigned long crc, const unsigned char* bytes, size_t size);
unsigned long compressBound(unsigned long size);
int compress2(unsigned char* target, unsigned long* target_size, const unsigned char* source,
              unsigned long source_size, int level);
int uncompress(unsigned char* target, unsigned long* target_size, const unsigned char* source,
               unsigned long source_size);
}
