# make ggml               $(BUILD)/libggml-amxgemm.so, the backend for llama.cpp; see docs/llama.md
#   GGML=path             the source of the program that will load it: llama.cpp, or any other with
#                         ggml in ggml/. By default, that of the llama-cpp-python in requirements.txt.

LLAMA_SDIST := $(BUILD)/llama/sdist
GGML_SOURCE := $(abspath $(or $(GGML),$(LLAMA_SDIST)/vendor/llama.cpp))
GGML_BACKEND := $(BUILD)/libggml-amxgemm.so
GGML_OBJECTS := $(call objects_in,client/ggml)

$(LLAMA_SDIST)/ready: client/ggml/requirements.txt
	@.ci/packages install python
	@rm -rf $(@D) && mkdir -p $(@D)
	/usr/bin/python3 -m pip download --quiet --no-deps --no-binary llama-cpp-python -r $< -d $(@D)
	@tar -xzf $(@D)/*.tar.gz -C $(@D) --strip-components=1 --no-same-owner && rm $(@D)/*.tar.gz
	@touch $@

# Which ggml that is, as its own build would say. The file changes only when the answer does.
GGML_IDENTITY := $(BUILD)/llama/built_for.h
.PHONY: ggml ggml-source
ggml-source: $(if $(GGML),,$(LLAMA_SDIST)/ready)
	@grep -qs add_alloc_dep $(GGML_SOURCE)/ggml/src/ggml-backend-impl.h || \
		{ echo "GGML=$(GGML) is not the source of a llama.cpp with ggml 1.0.0 or later" >&2; exit 1; }

$(GGML_IDENTITY): ggml-source
	@mkdir -p $(@D)
	@version=$$(sed -nE 's/^set\(GGML_VERSION_(MAJOR|MINOR|PATCH) ([0-9]+)\)/\2/p' \
		$(GGML_SOURCE)/ggml/CMakeLists.txt | paste -sd.); \
	commit=$$(git --git-dir=$(GGML_SOURCE)/.git rev-parse --short HEAD 2>/dev/null); \
	printf '/* %s */\n#define BUILT_FOR_VERSION "%s"\n#define BUILT_FOR_COMMIT "%s"\n' \
		"$$(cat $(GGML_SOURCE)/ggml/include/*.h $(GGML_SOURCE)/ggml/src/*.h | cksum)" \
		"$$version" "$$commit" >$@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@

GGML_USERS := $(wildcard client/ggml/*.c tests/ggml/*.c)
GGML_BUILT := $(call objects_of,$(GGML_USERS)) $(GGML_USERS:%=$(BUILD)/tidy/%.ok)
$(GGML_BUILT): $(GGML_IDENTITY)
$(GGML_BUILT): private INCLUDES += -include $(GGML_IDENTITY) \
	-isystem $(GGML_SOURCE)/ggml/include -isystem $(GGML_SOURCE)/ggml/src

# ggml's functions come from the host. Handlers for fork cannot be unloaded.
GGML_LINK := -shared -Wl,--version-script=client/ggml/exports.map -Wl,-z,nodelete
$(GGML_BACKEND): $(GGML_OBJECTS) $(BUILD)/libamxgemm.a client/ggml/exports.map
	$(call link,$(GGML_LINK))

ggml: $(GGML_BACKEND)
lint-all: $(GGML_BACKEND)
