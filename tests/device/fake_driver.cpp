// Stands in for the driver's calls that build a graph, and describes the nodes that it is given. It takes the
// functions' names and the structures' layouts from NVIDIA's header.
#include <cuda.h>

#include <cstdint>
#include <sstream>
#include <string>

static const CUgraph GRAPH = CUgraph(0x100000001);
static std::ostringstream nodes;
static std::uintptr_t n_nodes;

static std::uintptr_t number(const void* pointer) { return std::uintptr_t(pointer); }

static CUresult add(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                    size_t n_dependencies) {
  nodes << " after";
  for (size_t i = 0; i < n_dependencies; i++) nodes << ' ' << number(dependencies[i]);
  nodes << '\n';
  *node = CUgraphNode(++n_nodes);
  return graph == GRAPH ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

extern "C" const char* described_nodes() {
  static std::string text;
  return (text = nodes.str()).c_str();
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  *graph = GRAPH, n_nodes = 0, nodes.str("");
  return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

// Every kernel takes two integers and then a double.
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, size_t n,
                              const CUDA_KERNEL_NODE_PARAMS* p) {
  if (!p->func || p->sharedMemBytes || p->extra || p->kern || p->ctx) return CUDA_ERROR_INVALID_VALUE;
  nodes << "kernel " << number(p->func) << " grid " << p->gridDimX << ' ' << p->gridDimY << ' ' << p->gridDimZ
        << " block " << p->blockDimX << ' ' << p->blockDimY << ' ' << p->blockDimZ << " with "
        << *(long long*)p->kernelParams[0] << ' ' << *(long long*)p->kernelParams[1] << ' '
        << *(double*)p->kernelParams[2];
  return add(node, graph, dependencies, n);
}

CUresult cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, size_t n,
                              const CUDA_MEMSET_NODE_PARAMS* p, CUcontext context) {
  if (p->height != 1 || p->value) return CUDA_ERROR_INVALID_VALUE;
  nodes << "clear " << p->width * p->elementSize << " at " << p->dst << " in " << number(context);
  return add(node, graph, dependencies, n);
}

static void describe_end(CUmemorytype type, const void* host, CUdeviceptr device) {
  if (type == CU_MEMORYTYPE_HOST) nodes << " host " << number(host);
  if (type == CU_MEMORYTYPE_DEVICE) nodes << " device " << device;
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, size_t n,
                              const CUDA_MEMCPY3D* p, CUcontext context) {
  bool is_offset = p->srcXInBytes || p->srcY || p->srcZ || p->dstXInBytes || p->dstY || p->dstZ;
  bool uses_reserved = p->srcLOD || p->dstLOD || p->reserved0 || p->reserved1;
  if (is_offset || uses_reserved || p->Height != 1 || p->Depth != 1) return CUDA_ERROR_INVALID_VALUE;
  nodes << "copy " << p->WidthInBytes;
  describe_end(p->srcMemoryType, p->srcHost, p->srcDevice);
  describe_end(p->dstMemoryType, p->dstHost, p->dstDevice);
  nodes << " in " << number(context);
  return add(node, graph, dependencies, n);
}
