// Shows that the stand-in can fail: `planted NAME 0` is a correct program, and `planted NAME 1` has
// one bug. Either ends with a float buffer that should hold ones.
#include <algorithm>
#include <cstdio>
#include <map>

#include "../driver/entry.h"

namespace {

constexpr unsigned COUNT = 64, BYTES = COUNT * sizeof(float), PAGE = 2 << 20;
constexpr char PTX[] = ".target sm_50 .entry fill( .entry copy_wide( .entry broadcast( .entry diverge( "
                       ".entry sum_warp( .entry overrun_shared(";

CUmodule module;
CUstream stream, other_stream;
CUdeviceptr out, in;
float* pinned;

void check(CUresult status) {
    if (status == CUDA_SUCCESS) return;
    std::fprintf(stderr, "status %d\n", status);
    std::exit(1);
}

template <class... Arguments>
void launch(CUstream on, const char* name, unsigned threads, Arguments... arguments) {
    CUfunction function;
    check(cuModuleGetFunction(&function, module, name));
    void* pointers[] = {&arguments...};
    check(cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, on, pointers, nullptr));
}

void fill(CUstream on, CUdeviceptr buffer, float value) { launch(on, "fill", COUNT, buffer, value); }
void copy_to_out(CUdeviceptr from) { launch(stream, "copy_wide", COUNT / 4, out, from); }

void order(CUstream first, CUstream second) {
    CUevent event;
    check(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    check(cuEventRecord(event, first));
    check(cuStreamWaitEvent(second, event, 0));
}

CUdeviceptr map_two_pages(bool with_access) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
    CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle physical;
    CUdeviceptr start;
    check(cuMemAddressReserve(&start, 2 * PAGE, 0, 0, 0));
    check(cuMemCreate(&physical, 2 * PAGE, &properties, 0));
    check(cuMemMap(start, 2 * PAGE, 0, physical, 0));
    if (with_access) check(cuMemSetAccess(start, 2 * PAGE, &access, 1));
    fill(stream, start, 1);
    copy_to_out(start);
    return start;
}

const std::map<std::string, void (*)(int bug)> PROGRAMS = {
    {"overrun", [](int bug) { launch(stream, "fill", COUNT + bug, out, 1.0f); }},
    {"huge_block", [](int bug) { launch(stream, "fill", bug ? 1025 : COUNT, out, 1.0f); }},
    {"missing_barrier", [](int bug) { launch(stream, "broadcast", COUNT, out, bug); }},
    {"divergent_barrier", [](int bug) { launch(stream, "diverge", COUNT, out, bug); }},
    {"divergent_shuffle", [](int bug) { launch(stream, "sum_warp", COUNT, out, bug); }},
    {"shared_overrun", [](int bug) { launch(stream, "overrun_shared", COUNT, out, bug); }},
    {"misaligned",
     [](int bug) {
         fill(stream, in, 1);
         copy_to_out(in + bug * sizeof(float));
     }},
    {"unwritten_input",
     [](int bug) {
         if (!bug) fill(stream, in, 1);
         copy_to_out(in);
     }},
    {"reader_does_not_wait",
     [](int bug) {
         fill(other_stream, in, 1);
         if (!bug) order(other_stream, stream);
         copy_to_out(in);
     }},
    {"writer_does_not_wait",
     [](int bug) {
         fill(stream, in, 1);
         check(cuStreamSynchronize(stream));
         copy_to_out(in);
         if (!bug) order(stream, other_stream);
         fill(other_stream, in, 2);
         order(other_stream, stream);
     }},
    {"pinned_reused_early",
     [](int bug) {
         std::fill_n(pinned, COUNT, 1);
         check(cuMemcpyHtoDAsync(out, pinned, BYTES, stream));
         if (!bug) check(cuStreamSynchronize(stream));
         std::fill_n(pinned, COUNT, 2);
     }},
    {"no_access", [](int bug) { map_two_pages(!bug); }},
    {"unmap_under_work",
     [](int bug) {
         CUdeviceptr start = map_two_pages(true);
         if (!bug) check(cuStreamSynchronize(stream));
         cuMemUnmap(start, 2 * PAGE);  // Ignoring the status must not hide the bug.
     }},
    {"partial_unmap",
     [](int bug) {
         CUdeviceptr start = map_two_pages(true);
         check(cuStreamSynchronize(stream));
         check(cuMemUnmap(start, bug ? PAGE : 2 * PAGE));
     }},
    {"no_context",
     [](int bug) {
         if (bug) check(cuCtxSetCurrent(nullptr));
         fill(stream, out, 1);
     }},
    {"host_touches_device",
     [](int bug) {
         fill(stream, out, 1);
         if (bug && !stand_in_count("has protection keys")) std::puts("no protection keys");
         if (bug) *reinterpret_cast<volatile float*>(in) = 1;
     }},
};

}  // namespace

int main(int, char** arguments) {
    CUcontext context;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    check(cuModuleLoadData(&module, PTX));
    for (CUstream* each : {&stream, &other_stream}) check(cuStreamCreate(each, CU_STREAM_NON_BLOCKING));
    for (CUdeviceptr* each : {&out, &in}) check(cuMemAlloc(each, BYTES));
    check(cuMemHostAlloc(reinterpret_cast<void**>(&pinned), BYTES, 0));

    PROGRAMS.at(arguments[1])(std::atoi(arguments[2]));

    float result[COUNT];
    check(cuMemcpyDtoHAsync(result, out, BYTES, stream));
    check(cuStreamSynchronize(stream));
    if (std::ranges::count(result, 1.0f) == COUNT) return 0;
    std::fputs("wrong result\n", stderr);
    return 1;
}
