# make install      programs, library, header, units and manuals, under $(DESTDIR)$(PREFIX)
# make uninstall    removes them, given the same variables
# make deb          the same as a Debian package, in $(BUILD)
# make container-root   the files of the container image, for packaging/container/Containerfile

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
MANDIR ?= $(PREFIX)/share/man
DOCDIR ?= $(PREFIX)/share/doc/amxgemmd
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d

UNITS := $(notdir $(wildcard systemd/*.service systemd/*.socket))
MANUALS := $(basename $(notdir $(wildcard docs/man/*.in)))

$(BUILD)/man/%: docs/man/%.in docs/man/generate.sh include/amxgemm.h $(BUILD)/amxgemmd $(BUILD)/amxgemmctl
	@mkdir -p $(@D)
	@docs/man/generate.sh $< $(BUILD) >$@

# $(call each_file,action) is the one list that both installing and uninstalling go through.
define each_file
$(call $1,program,$(BUILD)/amxgemmd,$(BINDIR)/amxgemmd)
$(call $1,program,$(BUILD)/amxgemmctl,$(BINDIR)/amxgemmctl)
$(call $1,data,include/amxgemm.h,$(INCLUDEDIR)/amxgemm.h)
$(call $1,data,$(BUILD)/libamxgemm.a,$(LIBDIR)/libamxgemm.a)
$(call $1,data,$(BUILD)/$(SONAME),$(LIBDIR)/libamxgemm.so.$(VERSION))
$(call $1,link,libamxgemm.so.$(VERSION),$(LIBDIR)/$(SONAME))
$(call $1,link,$(SONAME),$(LIBDIR)/libamxgemm.so)
$(call $1,template,packaging/amxgemm.pc.in,$(LIBDIR)/pkgconfig/amxgemm.pc)
$(call $1,data,systemd/sysusers.conf,$(SYSUSERSDIR)/amxgemmd.conf)
$(foreach unit,$(UNITS),
$(call $1,template,systemd/$(unit),$(UNITDIR)/$(unit)))
$(foreach page,$(MANUALS),
$(call $1,template,$(BUILD)/man/$(page),$(MANDIR)/man$(subst .,,$(suffix $(page)))/$(page)))
$(foreach page,CHANGELOG.md $(wildcard docs/*.md docs/*.svg),
$(call $1,data,$(page),$(DOCDIR)/$(notdir $(page))))
endef

# Templates are filled in as they are installed, because PREFIX may differ from the last time. The
# units name /usr/bin, so that they are valid as they stand.
FILL = sed -e 's|=/usr/bin/amxgemm|=$(BINDIR)/amxgemm|' \
	$(foreach name,VERSION PREFIX LIBDIR INCLUDEDIR DOCDIR,-e 's|@$(name)@|$($(name))|')
put_program = install -m 755 $1 $2
put_data = install -m 644 $1 $2
put_link = ln -sfn $1 $2
put_template = $(FILL) $1 >$2 && chmod 644 $2
put_file = @umask 022 && mkdir -p "$$(dirname "$(DESTDIR)$3")" && \
	$(call put_$1,$2,"$(DESTDIR)$3") && echo "PUT  $(DESTDIR)$3"
remove_file = @rm -fv "$(DESTDIR)$3"

.PHONY: installables install uninstall deb
installables: all $(addprefix $(BUILD)/man/,$(MANUALS))

install: installables
	$(if $(filter /%,$(firstword $(PREFIX)/)),,$(error PREFIX "$(PREFIX)" is not an absolute path))
	$(call each_file,put_file)

uninstall:
	$(call each_file,remove_file)
	@[ ! -d "$(DESTDIR)$(DOCDIR)" ] || rmdir --ignore-fail-on-non-empty "$(DESTDIR)$(DOCDIR)"

DEB := $(BUILD)/amxgemmd_$(VERSION)_amd64.deb
deb:
	@.ci/packages install build deb
	@$(MAKE) $(PARALLEL) installables
	@rm -rf $(BUILD)/deb
	@$(MAKE) install DESTDIR=$(BUILD)/deb PREFIX=/usr LIBDIR=/usr/lib/x86_64-linux-gnu \
		UNITDIR=/lib/systemd/system >/dev/null
	@packaging/debian/build.sh $(BUILD)/deb $(VERSION) $(DEB)

CONTAINER_ROOT := $(BUILD)/container-root
.PHONY: container-root
container-root: $(BUILD)/amxgemmd $(BUILD)/amxgemmctl $(WORKER)
	@packaging/container/assemble.sh $(BUILD) $(CONTAINER_ROOT)
