"""A file system on a local folder, with the habits that Arrow's and Hadoop's source show for HDFS."""

import os
import posixpath
import time

from pyarrow import fs


class LikeHadoop:
    """Its next `failures` look-ups fail. A file that is replaced is missing for `gap` seconds."""

    def __init__(self, folder):
        self.disk = fs.SubTreeFileSystem(str(folder), fs.LocalFileSystem())
        self.folder, self.failures, self.gap = folder, 0, 0

    def get_file_info(self, key):
        if isinstance(key, fs.FileSelector):
            return self._list(key)
        if self.failures:
            self.failures -= 1
            return fs.FileInfo(key, fs.FileType.NotFound)
        return _under(key, self.disk.get_file_info(key[1:]))

    def _list(self, selector):
        if self.get_file_info(selector.base_dir).type == fs.FileType.NotFound:
            if selector.allow_not_found:
                return []
            raise OSError("HDFS list directory failed")
        for _ in range(100):  # the name node lists a folder as it is at one moment
            first, second = (self._snapshot(selector) for _ in range(2))
            if [info.path for info in first] == [info.path for info in second]:
                break
        return [_under("/" + info.path, info) for info in second if info.type != fs.FileType.NotFound]

    def _snapshot(self, selector):
        return self.disk.get_file_info(fs.FileSelector(selector.base_dir[1:], recursive=selector.recursive))

    def open_input_file(self, key):
        if not os.path.isfile(f"{self.folder}{key}"):
            raise FileNotFoundError(f"Opening HDFS file '{key}' failed")
        return self.disk.open_input_file(key[1:])

    def open_output_stream(self, key, compression):
        self.disk.create_dir(posixpath.dirname(key)[1:])
        return self.disk.open_output_stream(key[1:], compression=compression)

    def move(self, source, target):
        if os.path.exists(f"{self.folder}{target}"):
            self.delete_file(target)
            time.sleep(self.gap)
        self.disk.move(source[1:], target[1:])

    def delete_file(self, key):
        try:
            self.disk.delete_file(key[1:])
        except FileNotFoundError:
            raise OSError("HDFS Delete failed") from None

    def delete_dir(self, key):
        self.disk.delete_dir(key[1:])


def _under(key, info):
    return fs.FileInfo(key, info.type, mtime_ns=info.mtime_ns, size=info.size)
