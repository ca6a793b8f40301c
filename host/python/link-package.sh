#!/bin/sh
# link-package.sh PACKAGE_FOLDER SOURCE_ROOT PYTHON_FILE...
# Run in the build folder, it lays out with links what a wheel would install.
set -eu
package=$1
root=$2
shift 2
mkdir -p "$package/bin" "$package/include/opdock"
find "$package" -xtype l -name '*.py' -delete
for file in "$@"; do
    link=$package/${file##*host/python/opdock/}
    mkdir -p "${link%/*}"
    ln -sfr "$file" "$link"
done
ln -sfr tools/opdock "$package/bin"
ln -sfr "$root"/abi/opdock/*.h "$root"/sdk/opdock/* "$root"/host/opdock/*.h \
    "$package/include/opdock"
