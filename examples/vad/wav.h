#pragma once

#include <string>
#include <vector>

constexpr int kSampleRate = 16000;

/// The samples of a 16 kHz WAV file (16-bit or float), from -1 to 1, with its channels averaged.
std::vector<float> read_wav(const std::string& path);
