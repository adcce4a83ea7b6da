// Checks the image that NVRTC made, and launches the kernel of the same name built for the host.
#include <dlfcn.h>
#include <elf.h>

#include <cstring>
#include <set>
#include <vector>

#include "card.h"
#include "grid.h"
#include "handles.h"
#include "memory.h"
#include "protection.h"
#include "stream.h"

using namespace stand_in;

namespace {

constexpr size_t MODULE_BYTES = 2 * MIB, MOST_ARGUMENT_BYTES = 4096, UNMAPPED_BYTES = 4096;

struct Module {
    Context* context;
    std::set<std::string> kernels;
    bool is_loaded = true;
};

struct Function {
    std::shared_ptr<Module> module;
    std::string name;
    const Kernel* kernel;
};

using Modules = Handles<CUmodule, Module>;
using Functions = Handles<CUfunction, Function>;

// A cubin runs on cards of its own major version, from its minor version up.
std::set<std::string> kernels_in_cubin(const char* image) {
    auto& header = *reinterpret_cast<const Elf64_Ehdr*>(image);
    int target = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
    require(header.e_machine == EM_CUDA, "the image is not a cubin", CUDA_ERROR_INVALID_IMAGE);
    require(target / 10 == architecture() / 10 && target <= architecture(), "the cubin is for another card",
            CUDA_ERROR_NO_BINARY_FOR_GPU);
    auto* sections = reinterpret_cast<const Elf64_Shdr*>(image + header.e_shoff);
    std::set<std::string> kernels;
    for (int index = 0; index < header.e_shnum; ++index) {
        std::string name = image + sections[header.e_shstrndx].sh_offset + sections[index].sh_name;
        if (name.starts_with(".text.")) kernels.insert(name.substr(std::strlen(".text.")));
    }
    return kernels;
}

// PTX runs on every card from its target up.
std::set<std::string> kernels_in_ptx(const char* text) {
    const char* target = std::strstr(text, ".target sm_");
    require(target, "the image is neither a cubin nor PTX", CUDA_ERROR_INVALID_IMAGE);
    require(std::atoi(std::strchr(target, '_') + 1) <= architecture(), "the PTX is for a newer card",
            CUDA_ERROR_INVALID_PTX);
    std::set<std::string> kernels;
    while ((text = std::strstr(text, ".entry "))) {
        text += std::strlen(".entry ");
        kernels.emplace(text, std::strcspn(text, "("));
    }
    return kernels;
}

const Kernel* built_for_host(const std::string& name) {
    const char* file = std::getenv("STAND_IN_KERNELS");
    static void* library = dlopen((std::string(KERNEL_FOLDER "/") + (file ? file : "libkernels.so")).c_str(), RTLD_NOW);
    if (!library) misuse(CUDA_ERROR_NOT_FOUND, "cannot open the kernels that were built for the host");
    void* kernel = dlsym(library, ("stand_in_kernel_" + name).c_str());
    if (!kernel) misuse(CUDA_ERROR_NOT_FOUND, "the kernel " + name + " was not built for the host");
    return static_cast<const Kernel*>(kernel);
}

void check_shape(Dim3 grid, Dim3 block) {
    require(grid.x && grid.y && grid.z && block.x && block.y && block.z, "a launch is empty");
    require(grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535, "the grid is too large");
    require(uint64_t(block.x) * block.y * block.z <= 1024 && block.z <= 64, "the block is too large");
}

// The driver takes the arguments' values before the launch returns.
std::vector<std::vector<char>> copy_arguments(const Kernel& kernel, void** arguments) {
    std::vector<std::vector<char>> values;
    size_t total = 0;
    for (size_t index = 0; index < kernel.parameter_count; ++index) {
        auto [bytes, is_pointer] = kernel.parameters[index];
        auto* value = static_cast<const char*>(arguments[index]);
        values.emplace_back(value, value + bytes);
        total += bytes;
        if (!is_pointer) continue;
        auto address = *reinterpret_cast<const CUdeviceptr*>(values.back().data());
        // Null and the addresses of empty arrays do no harm until they are used, and then they fault.
        require(address < UNMAPPED_BYTES || is_device_address(address) || is_pinned((void*)address, 0),
                "a kernel was given a pointer to pageable host memory");
    }
    require(total <= MOST_ARGUMENT_BYTES, "the arguments pass 4 KiB");
    return values;
}

// A norm's thread takes a pack in each of many rows, as its first argument tells.
double rows_of_a_thread(const std::string& kernel, void** arguments) {
    struct Columns {
        uint64_t len, inner, block;
        unsigned lanes;
    };
    if (!kernel.starts_with("norm_")) return 1;
    auto* columns = static_cast<const Columns*>(arguments[0]);
    return std::max(1.0, columns->block * columns->lanes / 256.0);
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    ENTER({
        Context& context = current_context();
        auto* bytes = static_cast<const char*>(image);
        auto kernels = std::strncmp(bytes, ELFMAG, SELFMAG) == 0 ? kernels_in_cubin(bytes) : kernels_in_ptx(bytes);
        charge(context.card, MODULE_BYTES, CUDA_ERROR_OUT_OF_MEMORY);
        *module = Modules::add({&context, kernels});
    });
}

CUresult cuModuleUnload(CUmodule handle) {
    ENTER({
        auto module = Modules::remove(handle);
        require_current(module->context);
        finish_work(*module->context);
        module->is_loaded = false;
        refund(module->context->card, MODULE_BYTES);
    });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
    ENTER({
        auto module = Modules::get(handle);
        require_current(module->context);
        if (!module->kernels.contains(name)) throw Refusal{CUDA_ERROR_NOT_FOUND};
        *function = Functions::add({module, name, built_for_host(name)});
    });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** arguments,
                        void** extra) {
    ENTER({
        auto function = Functions::get(handle);
        require_current(function->module->context);
        require(function->module->is_loaded, "the module was unloaded", CUDA_ERROR_INVALID_HANDLE);
        require(!extra && shared_bytes == 0, "packed arguments and dynamic shared memory are not modelled");
        Dim3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
        check_shape(grid, block);
        ++counter("kernel " + function->name);
        // Most threads read a pack of 16 bytes and write one. Any others that do more are timed as too quick.
        Cost cost = of_traffic(32.0 * rows_of_a_thread(function->name, arguments) * grid_x * grid_y * grid_z * block_x * block_y * block_z);
        enqueue(stream, [=, values = copy_arguments(*function->kernel, arguments)]() mutable {
            std::vector<void*> pointers;
            for (auto& value : values) pointers.push_back(value.data());
            running_work = function->name.c_str();
            run_grid(*function->kernel, grid, block, pointers.data());
        }, cost);
    });
}
