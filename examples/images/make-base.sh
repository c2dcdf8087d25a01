#!/bin/sh
# make-base.sh debian|php|alpine: makes the image base-NAME from Debian's packages, with no registry.
# run.py calls it, with buildah pointed at the scratch storage.
set -eu

debian() {
    # The release and mirrors that this host's apt uses. The bundle needs the security fixes too.
    release=$(. /etc/os-release && echo "$VERSION_CODENAME")
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $release" 'Label: Debian' | head -n 1)
    debootstrap --variant=minbase "$release" "$root" "$mirror"
    cd "$root"
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' \
        | sort -u > etc/apt/sources.list
    # The storage driver copies every file for each container.
    rm -rf var/cache/apt/archives/*.deb var/cache/apt/*.bin var/lib/apt/lists/* dev/* \
        usr/share/doc/* usr/share/locale/* usr/share/info/*
    # As in the published image, installing a package starts no service.
    printf '#!/bin/sh\nexit 101\n' > usr/sbin/policy-rc.d
    chmod +x usr/sbin/policy-rc.d
}

php() {
    buildah run "$container" -- sh -ec 'apt-get update
        apt-get install -y --no-install-recommends php-cli
        apt-get clean
        rm -rf /var/lib/apt/lists/* /etc/cron.d/php'
}

# Alpine's layout around a static BusyBox: no libc, no Python and no zone data.
alpine() {
    cd "$root"
    mkdir -p bin sbin usr/bin usr/sbin usr/local/bin etc/crontabs root run tmp var/log var/spool/cron
    chmod 1777 tmp
    (cd tmp && apt-get download busybox-static && dpkg -x ./*.deb unpacked)
    find tmp/unpacked -type f -path '*/bin/busybox' -exec cp {} bin/ \;
    rm -r tmp/*
    for applet in $(bin/busybox --list-full); do
        [ -e "$applet" ] || ln -s /bin/busybox "$applet"
    done
    ln -s /run var/run
    ln -s /etc/crontabs var/spool/cron/crontabs
    echo 3.20.0 > etc/alpine-release
    echo root:x:0:0:root:/root:/bin/sh > etc/passwd
    echo root:x:0: > etc/group
    mkdir -p etc/periodic/15min etc/periodic/hourly
    printf '%s\trun-parts /etc/periodic/%s\n' '*/15 * * * *' 15min '0 * * * *' hourly \
        > etc/crontabs/root
    chmod 600 etc/crontabs/root
}

case $1 in
    php) parent=localhost/base-debian ;;
    *) parent=scratch ;;
esac
container=$(buildah from --pull-never "$parent")
trap 'buildah rm "$container"' EXIT
root=$(buildah mount "$container")
("$1")
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
buildah commit "$container" "localhost/base-$1"
