# make OUT=folder HEADERS=prefix, where the prefix holds NVIDIA's headers as conda lays them out.
# Building against those has the compiler check every signature and constant.
CRATES := ../../crates

CXXFLAGS := -std=c++20 -fPIC -Wall -Wextra -Werror -Wno-deprecated-declarations \
	-DKERNEL_FOLDER='"$(abspath $(OUT))/driver"' \
	-isystem $(HEADERS)/include -isystem $(HEADERS)/targets/x86_64-linux/include
# NVRTC is told not to fuse multiplications with additions either.
KERNEL_FLAGS := -std=c++20 -fPIC -shared -fvisibility=hidden -ffp-contract=off -fno-strict-aliasing \
	-fno-math-errno -mfma -mf16c -I. -include shim/cuda_on_host.h
# Peeling stands for `#pragma unroll`, which g++ ignores.
CHECKED := -O2 -fpeel-loops -nostartfiles -fsanitize=alignment -fsanitize-undefined-trap-on-error
SANITIZED := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all

DRIVER := $(OUT)/driver/libcuda.so.1
WITH_DRIVER = $(DRIVER) -Wl,-rpath,$(abspath $(OUT))/driver
LINK = $(CXX) -shared -Wl,-soname,$(@F),-z,nodelete,-z,defs -o $@ $(filter %.o,$^)
objects = $(patsubst %.cpp,$(OUT)/objects/%.o,$(wildcard $1))

# Each library has a folder of its own, so that a test can leave it out.
all: $(DRIVER) $(OUT)/cublas/libcublas.so.12 $(OUT)/cudnn/libcudnn.so.9 $(OUT)/nccl/libnccl.so.2 $(OUT)/planted \
	$(OUT)/relay/libcudnn.so.9 $(foreach name,kernels planted,$(OUT)/driver/lib$(name).so $(OUT)/driver/lib$(name)-sanitized.so)

# Optimising the rest would cost more time than it saved.
$(call objects,driver/grid.cpp libraries/cublas.cpp libraries/cudnn_operations.cpp): CXXFLAGS += -O2
$(call objects,libraries/cudnn_convolution.cpp): CXXFLAGS += -O3 -fassociative-math -fno-signed-zeros -fno-trapping-math
$(OUT)/objects/%.o: %.cpp $(wildcard */*.h) Makefile
	@mkdir -p $(@D) $(OUT)/driver $(OUT)/cublas $(OUT)/cudnn $(OUT)/relay $(OUT)/nccl
	$(CXX) $(CXXFLAGS) -fno-semantic-interposition -c -o $@ $<

$(DRIVER): $(call objects,driver/*.cpp)
	$(LINK)

$(OUT)/cublas/libcublas.so.12: $(call objects,libraries/cublas.cpp) $(DRIVER)
	$(LINK) $(WITH_DRIVER)

$(OUT)/cudnn/libcudnn.so.9: $(call objects,libraries/cudnn_*.cpp) $(DRIVER)
	$(LINK) $(WITH_DRIVER)

$(OUT)/relay/libcudnn.so.9: $(call objects,libraries/relay.cpp libraries/cudnn_handle.cpp) $(DRIVER)
	$(LINK) $(WITH_DRIVER)

$(call objects,libraries/nccl.cpp): CXXFLAGS += $(if $(NCCL_HEADER),-DNCCL_HEADER='"$(NCCL_HEADER)"')
$(OUT)/nccl/libnccl.so.2: $(call objects,libraries/nccl.cpp) $(DRIVER)
	$(LINK) $(WITH_DRIVER)

$(OUT)/planted: $(call objects,planted/main.cpp) $(DRIVER)
	$(CXX) -o $@ $< $(WITH_DRIVER)

# Naming the whole workspace reuses the build of the tests.
$(OUT)/kernels.cu: $(wildcard $(CRATES)/cuda/src/kernels/*.cu $(CRATES)/cpu/src/function/*.rs) $(CRATES)/cuda/src/source.rs
	@mkdir -p $(@D)
	cargo build --quiet --workspace --example kernel_source
	$(or $(CARGO_TARGET_DIR),../../target)/debug/examples/kernel_source >$@

# The unchanged source that NVRTC gets, and then a line that exports each kernel.
$(OUT)/kernels.cpp: $(OUT)/kernels.cu tests/own_kernel.cu
$(OUT)/planted.cpp: planted/kernels.cu
$(OUT)/kernels.cpp $(OUT)/planted.cpp:
	@mkdir -p $(@D)
	printf '#include "%s"\n' $^ >$@
	grep -Pzoh '__global__\s+void\s+(__launch_bounds__\(.*?\)\s+)?\K\w+' $^ | xargs -0 printf 'EXPORT_KERNEL(%s)\n' >>$@

$(OUT)/driver/lib%-sanitized.so: $(OUT)/%.cpp $(wildcard shim/*.h) Makefile | $(DRIVER)
	$(CXX) $(KERNEL_FLAGS) $(SANITIZED) -o $@ $< $(WITH_DRIVER)

$(OUT)/driver/lib%.so: $(OUT)/%.cpp $(wildcard shim/*.h) Makefile | $(DRIVER)
	$(CXX) $(KERNEL_FLAGS) $(CHECKED) -o $@ $< $(WITH_DRIVER)

.DELETE_ON_ERROR:
