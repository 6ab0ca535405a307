# make          the daemon, amxgemmctl and the library, in build/; installs nothing
# make demo     several clients on one weight set; MODEL=path uses a real checkpoint
# make examples the programs of client/examples, in build/examples
# make ggml     the backend for llama.cpp              (see client/ggml/ggml.mk)
# make check    a quick check before a commit          (see tests/tests.mk)
# make test     the test suite                         (see tests/tests.mk)
# make bench    speed against oneDNN                   (see bench/bench.mk)
# make lint     clang-format, clang-tidy and ruff      (see .ci/lint.mk)
# make install  under PREFIX; also uninstall and deb   (see packaging/install.mk)
#
# All but the first and the last install the Debian packages that they lack. BUILD=dir builds
# elsewhere, DEPS=prefix looks for libraries there first, SANITIZE=address,undefined instruments,
# and WERROR=1 makes warnings errors.

# Its first number is the shared library's too, and changes only if old programs would break.
VERSION := 1.0.0

BUILD ?= build
CFLAGS ?= -O3 -g
CXXFLAGS ?= -O2 -g

MAKEFLAGS += --no-builtin-rules --no-print-directory
PARALLEL = $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
.DELETE_ON_ERROR:
.SECONDARY:

DEPS_LIBRARY_FOLDERS := $(wildcard $(foreach prefix,$(abspath $(DEPS)),$(prefix)/lib64 $(prefix)/lib))
INCLUDES := -I. -Iinclude $(patsubst %,-isystem %/include,$(abspath $(DEPS))) \
	-D_GNU_SOURCE -DAMXGEMM_VERSION_TEXT='"$(VERSION)"'
WARNINGS := -Wall -Wextra -Wshadow -Wundef -Wformat=2 $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all)
# The compiler must not fuse a multiplication and an addition: results are promised bit for bit.
# Nothing looks at exception flags, and knowing that lets it vectorise loops that choose.
C_DIALECT := -std=c11 -ffp-contract=off -fno-trapping-math -Wstrict-prototypes
CXX_DIALECT := -std=c++17
COMMON = $(INCLUDES) $(WARNINGS) $(SANITIZERS) -pthread -fPIC -MMD -MP $(CPPFLAGS)
LINK = $(SANITIZERS) -pthread $(LDFLAGS) \
	$(foreach folder,$(DEPS_LIBRARY_FOLDERS),-L$(folder) -Wl,-rpath,$(folder))

# A kernel's file name ends in its instruction set, and no other file is compiled for one.
ISA_FLAGS_avx2 := -mavx2 -mfma -mf16c
ISA_FLAGS_avxvnni := -mavx2 -mfma -mf16c -mavxvnni
ISA_FLAGS_avx512f := -mavx512f
ISA_FLAGS_avx512bw := -mavx512bw
ISA_FLAGS_avx512vnni := -mavx512bw -mavx512vnni
ISA_FLAGS_avx512bf16 := -mavx512bf16
ISA_FLAGS_avx512vbmi := -mavx512vbmi -mavx512bf16
isa_flags = $(ISA_FLAGS_$(lastword $(subst _, ,$(basename $(notdir $1)))))

# The objects of the sources in some folders, and of those at any depth under them.
objects_of = $(sort $(patsubst %,$(BUILD)/obj/%.o,$(basename $1)))
objects_in = $(call objects_of,$(wildcard $(1:=/*.c) $(1:=/*.cpp)))
objects_under = $(call objects_of,$(shell find $1 -name '*.c' -o -name '*.cpp'))

PROTO_OBJECTS := $(call objects_under,proto)
ENGINE_OBJECTS := $(call objects_under,daemon/gemm daemon/platform)
DAEMON_OBJECTS := $(filter-out $(ENGINE_OBJECTS),$(call objects_under,daemon))
LIBRARY_OBJECTS := $(call objects_under,client/lib) $(PROTO_OBJECTS)
CTL_OBJECTS := $(call objects_under,client/ctl)
# A kernel's name has its tile's size, as in f32_6x32_avx2.c.
KERNEL_OBJECTS := $(call objects_of,$(shell find daemon/gemm -name '*[0-9]x[0-9]*.c' \
	-o -path '*/tiles/*.c'))
ENGINE_LIBRARIES := -ldnnl -lgomp -ltbb -lnuma -lstdc++ -lm
DAEMON_LIBRARIES := -luv -ljansson -lsystemd -lxxhash $(ENGINE_LIBRARIES)

# Every op goes through many short functions of these, which -fPIC would keep from being inlined.
$(call objects_in,daemon/gemm daemon/sched daemon/tenant): EXTRA_FLAGS += -fno-semantic-interposition

SONAME := libamxgemm.so.$(firstword $(subst ., ,$(VERSION)))
PRODUCTS := $(addprefix $(BUILD)/,amxgemmd amxgemmctl libamxgemm.so libamxgemm.a)
WORKER := $(BUILD)/examples/worker
DECODE := $(BUILD)/examples/decode

.PHONY: all examples demo clean
all: $(PRODUCTS)

# The library alone needs only xxHash's header.
$(DAEMON_OBJECTS) $(ENGINE_OBJECTS): | $(BUILD)/prerequisites.ok
$(BUILD)/prerequisites.ok: packaging/prerequisites.sh
	@$< $(CC) $(INCLUDES) $(CPPFLAGS) $(CFLAGS)
	$(stamp)

# Objects depend on this file, which gives them the version.
$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	@echo "CC   $<"
	@$(CC) $(C_DIALECT) $(COMMON) $(CFLAGS) $(call isa_flags,$<) $(EXTRA_FLAGS) -c $< -o $@

$(BUILD)/obj/%.o: %.cpp
	@mkdir -p $(@D)
	@echo "CXX  $<"
	@$(CXX) $(CXX_DIALECT) $(COMMON) $(CXXFLAGS) -c $< -o $@

# $(call link,flags and libraries) links the rule's objects and archives.
define link
@mkdir -p $(@D)
@echo "LINK $@"
@$(CC) $(CFLAGS) $(LINK) $(filter %.o %.a,$^) $1 -o $@
endef

$(BUILD)/amxgemmd: $(DAEMON_OBJECTS) $(ENGINE_OBJECTS) $(PROTO_OBJECTS)
	$(call link,$(DAEMON_LIBRARIES))

$(BUILD)/amxgemmctl: $(CTL_OBJECTS) $(LIBRARY_OBJECTS)
	$(call link,-ljansson -lm)

SHARED_FLAGS := -shared -Wl,-soname,$(SONAME) -Wl,--version-script=client/lib/libamxgemm.map
$(BUILD)/$(SONAME): $(LIBRARY_OBJECTS) client/lib/libamxgemm.map
	$(call link,$(SHARED_FLAGS))

$(BUILD)/libamxgemm.so: $(BUILD)/$(SONAME)
	@ln -sf $(SONAME) $@

# One object, so that the names shared between the library's files can be hidden from its users.
$(BUILD)/libamxgemm.a: $(LIBRARY_OBJECTS)
	@echo "AR   $@"
	@$(CC) -r -nostdlib $(if $(filter -flto%,$(CFLAGS)),-flinker-output=nolto-rel) $^ \
		-o $(BUILD)/obj/amxgemm.o
	@objcopy --wildcard --keep-global-symbol='amxgemm_*' $(BUILD)/obj/amxgemm.o
	@rm -f $@ && $(AR) rcs $@ $(BUILD)/obj/amxgemm.o

$(BUILD)/examples/%: $(BUILD)/obj/client/examples/%.o $(BUILD)/libamxgemm.a
	$(call link,-lm)

$(DECODE): $(patsubst %,$(BUILD)/obj/client/examples/%.o,decode config tokenizer) $(BUILD)/libamxgemm.a
	$(call link,-ljansson -lonig -lm)

examples:
	@.ci/packages install build examples
	@$(MAKE) $(PARALLEL) all $(WORKER) $(DECODE)

demo:
	@.ci/packages install build demo
	@$(MAKE) $(PARALLEL) all $(WORKER)
	@client/examples/demo.sh $(BUILD) "$$MODEL"

clean:
	rm -rf $(BUILD)

include tests/tests.mk bench/bench.mk .ci/lint.mk client/ggml/ggml.mk
include tests/ggml/llama.mk
include packaging/install.mk tests/install/install.mk tests/release/release.mk tests/system/system.mk
include tests/floor/floor.mk tests/kubernetes/kubernetes.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
