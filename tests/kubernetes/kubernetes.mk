# make test-kubernetes   validates the manifests, and runs their pods with runc on the image's files,
#                        made from this build. Running them takes root.
# make test-image        the same on an image that buildah builds from the Containerfile, with a
#                        debootstrap root as its base; needs root, and is not part of .ci/run

KUBERNETES_VENV := $(BUILD)/kubernetes-venv
IMAGE_CACHE ?= $(BUILD)/image

$(KUBERNETES_VENV)/installed: tests/kubernetes/requirements.txt
	@/usr/bin/python3 -m venv --clear --system-site-packages --without-pip $(KUBERNETES_VENV)
	@/usr/bin/python3 -m pip --python $(KUBERNETES_VENV)/bin/python install --quiet --no-compile \
		--no-deps --ignore-installed --requirement $<
	@touch $@

# $(call test_pods,root,options)
test_pods = @AMXGEMM_VERSION=$(VERSION) AMXGEMM_IMAGE_ROOT=$(abspath $1) $2 \
	$(KUBERNETES_VENV)/bin/python -B $(PYTEST) tests/kubernetes

.PHONY: test-kubernetes test-image
test-kubernetes:
	@.ci/packages install build test python container test-kubernetes
	@$(MAKE) $(PARALLEL) container-root $(KUBERNETES_VENV)/installed
	$(call test_pods,$(CONTAINER_ROOT))

test-image:
	@.ci/packages install test python test-kubernetes test-image
	@$(MAKE) $(KUBERNETES_VENV)/installed
	@tests/kubernetes/image.sh $(IMAGE_CACHE)
	$(call test_pods,$(IMAGE_CACHE)/root,AMXGEMM_IMAGE_CONFIG=$(abspath $(IMAGE_CACHE))/config.json)
