// The CPU's forms of the tensor operations of `Toolbox`.
#pragma once

#include "cpu/kernels/kernels.h"
#include "stack/toolbox.h"

namespace rondo::cpu {

inline const Kernels& kernels_of(const Call& call) { return all_kernels()[call.cpu_target]; }

void map(Call& call, const Map& map);
void gemm(Call& call, const Gemm& gemm);
// The same, but for the rows or columns of zeros that its flags name.
void active_gemm(Call& call, const Gemm& gemm);
void sum_rows(Call& call, const Tensor& in, const Tensor& out, bool accumulate);
void make_flags(Call& call, const FlagSources& sources, const Tensor& flags);

}  // namespace rondo::cpu
