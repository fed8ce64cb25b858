// Kernels for nvcc to compile. The barriers, pipelines and copies come from NVIDIA's own headers.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#include <cuda/barrier>
#include <cuda/ptx>

namespace cg = cooperative_groups;
namespace ptx = cuda::ptx;

// 16 x 16 tiles through a ring of two cp.async stages, which fill the ragged edges with zeros.
extern "C" __global__ void pipelinedMatmul(const float* a, const float* b, float* c, int m, int n,
                                           int k) {
  __shared__ float left[2][16][16], right[2][16][16];
  int x = threadIdx.x % 16, y = threadIdx.x / 16;
  int row = blockIdx.x * 16 + y, column = blockIdx.y * 16 + x;
  auto copy = [](float* to, const float* from, bool inside) {
    __pipeline_memcpy_async(to, from, 4, inside ? 0 : 4);
  };
  auto fetch = [&](int step) {
    copy(&left[step % 2][y][x], a + row * k + step * 16 + x, row < m && step * 16 + x < k);
    copy(&right[step % 2][y][x], b + (step * 16 + y) * n + column, column < n && step * 16 + y < k);
    __pipeline_commit();
  };
  fetch(0);
  float sum = 0;
  for (int step = 0; step * 16 < k; ++step) {
    fetch(step + 1);
    __pipeline_wait_prior(1);
    __syncthreads();
    for (int i = 0; i < 16; ++i) sum += left[step % 2][y][i] * right[step % 2][i][x];
    __syncthreads();
  }
  if (row < m && column < n) c[row * n + column] = sum;
}

// One warp for each query of 32 features. The lanes' loops have different lengths.
extern "C" __global__ void causalAttention(const __half* q, const __half* k, const __half* v,
                                           float* out, int length) {
  int query = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (query >= length) return;
  float scores[8], largest = -INFINITY, total = 0, sum = 0;
  for (int key = lane; key <= query; key += 32) {
    float score = 0;
    for (int i = 0; i < 32; ++i) score += float(q[query * 32 + i]) * float(k[key * 32 + i]);
    scores[key / 32] = score * rsqrtf(32);
    largest = fmaxf(largest, scores[key / 32]);
  }
  for (int step = 16; step > 0; step /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, step));
  }
  for (int key = 0; key <= query; ++key) {
    float own = key % 32 == lane ? scores[key / 32] : 0;
    float weight = expf(__shfl_sync(~0u, own, key % 32) - largest);
    total += weight;
    sum += weight * float(v[key * 32 + lane]);
  }
  out[query * 32 + lane] = sum / total;
}

// Each block counts into shared memory, and adds that to the result under a lock.
extern "C" __global__ void histogram(const int* values, int* counts, float* sum, int* state,
                                     int size) {
  __shared__ int own[32];
  __shared__ float ownSum;
  if (threadIdx.x < 32) own[threadIdx.x] = ownSum = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < size; i += gridDim.x * blockDim.x) {
    atomicAdd(&own[values[i]], 1);
    atomicAdd(&ownSum, values[i]);
  }
  __syncthreads();
  if (threadIdx.x >= 32) return;
  // The last block goes first, so the blocks must be able to wait for each other.
  int turn = gridDim.x - 1 - blockIdx.x;
  if (threadIdx.x == 0) {
    while (atomicCAS(state, 2 * turn, 2 * turn + 1) != 2 * turn) continue;
  }
  __syncwarp();
  __threadfence();
  volatile int* total = counts;
  total[threadIdx.x] = (turn ? total[threadIdx.x] : 0) + own[threadIdx.x];
  if (threadIdx.x == 0) turn ? atomicAdd(sum, ownSum) : atomicExch(sum, ownSum);
  __threadfence();
  __syncwarp();
  if (threadIdx.x == 0) atomicAdd(state, 1);
}

#if __CUDA_ARCH__ >= 900

// Two blocks each multiply 16 rows of A by the same 32 columns of B. Each loads half of every tile
// of B for both, and then they exchange their results through each other's shared memory.
extern "C" __global__ void multicastMatmul(const __grid_constant__ CUtensorMap a,
                                           const __grid_constant__ CUtensorMap b, float* c, int k) {
  __shared__ alignas(1024) float left[16][32], right[32][32], result[16][32];
  __shared__ uint64_t full;
  cg::cluster_group cluster = cg::this_cluster();
  int rank = cluster.block_rank(), x = threadIdx.x % 32, y = threadIdx.x / 32;
  if (threadIdx.x == 0) ptx::mbarrier_init(&full, 1);
  ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  float sum = 0;
  for (int step = 0; step * 32 < k; ++step) {
    ptx::fence_proxy_async();
    cluster.sync();
    if (threadIdx.x == 0) {
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cluster, ptx::space_shared, &full,
                                     sizeof left + sizeof right);
      int32_t ofA[] = {step * 32, rank * 16}, ofB[] = {0, step * 32 + rank * 16};
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, left, &a, ofA, &full);
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, right[rank * 16], &b, ofB,
                                &full, uint16_t{3});
    }
    while (!ptx::mbarrier_try_wait_parity(&full, step % 2)) continue;
    // A has the 128-byte swizzle, and B has none.
    for (int i = 0; i < 32; ++i) sum += left[y][(i / 4 ^ y % 8) * 4 + i % 4] * right[i][x];
  }
  *cluster.map_shared_rank(&result[y][x], 1 - rank) = sum;
  cluster.sync();
  c[((1 - rank) * 16 + y) * 32 + x] = result[y][x];
}

// out = 3 * in, through a bulk copy in, and a bulk copy and a bulk reduction out.
extern "C" __global__ void tripleInBulk(const int* in, int* out) {
  using Barrier = cuda::barrier<cuda::thread_scope_block>;
  __shared__ alignas(16) int tile[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ Barrier arrived;
  if (threadIdx.x == 0) init(&arrived, blockDim.x);
  ptx::fence_proxy_async();
  __syncthreads();
  cuda::memcpy_async(cg::this_thread_block(), tile, in + blockIdx.x * 128,
                     cuda::aligned_size_t<16>(sizeof tile), arrived);
  arrived.arrive_and_wait();
  int* to = out + blockIdx.x * 128;
  if (threadIdx.x == 0) {
    ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, to, tile, sizeof tile);
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
  }
  __syncthreads();
  tile[threadIdx.x] *= 2;
  ptx::fence_proxy_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    ptx::cp_reduce_async_bulk(ptx::space_global, ptx::space_shared, ptx::op_add, to, tile,
                              sizeof tile);
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
  }
}

#endif
