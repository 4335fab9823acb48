"""A RealSense camera without the hardware, made of the real SDK's software device."""

import numpy as np
import pyrealsense2 as rs

from firstsight.runtime.frames import Intrinsics

SMALL = Intrinsics(160, 120, 150, 150, 79.5, 59.5)


class SoftwareCamera:
    """`modes` holds (stream, format, intrinsics, fps). Depth sits `baseline_m` right of colour."""

    def __init__(self, modes, unit_m=0.001, baseline_m=0.0, serial="1234", one_sensor=False):
        self.unit_m = unit_m
        self.device = rs.software_device()
        self.device.register_info(rs.camera_info.serial_number, serial)
        self.sensors = {"depth": self.device.add_sensor("Stereo Module")}
        self.sensors["depth"].add_read_only_option(rs.option.depth_units, unit_m)
        self.sensors["color"] = (
            self.sensors["depth"] if one_sensor else self.device.add_sensor("RGB Camera")
        )
        self.profiles = [(mode[0], self._add(*mode)) for mode in modes]
        color_from_depth = rs.extrinsics()
        color_from_depth.rotation = np.eye(3).ravel().tolist()
        color_from_depth.translation = [baseline_m, 0, 0]
        for depth in self._profiles_of("depth"):
            for color in self._profiles_of("color"):
                depth.register_extrinsics_to(color, color_from_depth)

    def _profiles_of(self, kind):
        return [profile for its_kind, profile in self.profiles if its_kind == kind]

    def _add(self, kind, form, camera, fps):
        pinhole = rs.intrinsics()
        pinhole.width, pinhole.height = camera.width, camera.height
        pinhole.fx, pinhole.fy, pinhole.ppx, pinhole.ppy = camera.pinhole
        stream = rs.video_stream()
        stream.type, stream.fmt = getattr(rs.stream, kind), getattr(rs.format, form)
        stream.uid, stream.fps, stream.intrinsics = int(stream.type), fps, pinhole
        stream.width, stream.height = camera.width, camera.height
        stream.bpp = {"rgb8": 3, "bgr8": 3, "bgra8": 4}.get(form, 2)
        return self.sensors[kind].add_video_stream(stream).as_video_stream_profile()

    def active_profile(self, kind):
        active = self.sensors[kind].get_active_streams()
        return next((p for p in active if p.stream_type() == getattr(rs.stream, kind)), None)

    def emit(self, kind, pixels, time_ms):
        image = rs.software_video_frame()
        image.profile = profile = self.active_profile(kind).as_video_stream_profile()
        image.pixels, image.depth_units = np.ascontiguousarray(pixels), self.unit_m
        image.stride, image.bpp = pixels[0].nbytes, pixels[0].nbytes // profile.width()
        image.timestamp, image.domain = time_ms, rs.timestamp_domain.hardware_clock
        image.frame_number = round(time_ms)
        self.sensors[kind].on_video_frame(image)

    def record(self, path, images):
        """`images` holds the arguments of `emit`."""
        recorder = rs.recorder(str(path), self.device)
        for kind, profile in self.profiles:
            self.sensors[kind].open(profile)
            self.sensors[kind].start(queue=rs.frame_queue(1))
        for image in images:
            self.emit(*image)
        for kind, _ in self.profiles:
            self.sensors[kind].stop()
            self.sensors[kind].close()
        del recorder  # closes the file
        return str(path)
