"""Drop the triangles that a small frame cannot show. A robot's meshes cost most of a render."""

import mujoco
import numpy as np

_LEAST_CELLS = 16
"""Across a mesh, however small it is."""


def decimate(model: mujoco.MjModel, cell: float) -> None:
    """Merge each mesh's vertices within cubes of this side, in a model that is only drawn."""
    for mesh in range(model.nmesh):
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        first, count = model.mesh_faceadr[mesh], model.mesh_facenum[mesh]
        side = min(cell, np.ptp(vertices, axis=0).max() / _LEAST_CELLS)
        _, kept, cube = np.unique(vertices // side, axis=0, return_index=True, return_inverse=True)
        faces = kept[cube.ravel()][model.mesh_face[first : first + count]]
        whole = np.flatnonzero((faces != np.roll(faces, 1, axis=1)).all(axis=1))
        if len(whole):
            model.mesh_face[first : first + count] = faces
            for table in (model.mesh_face, model.mesh_facenormal, model.mesh_facetexcoord):
                table[first : first + len(whole)] = table[first + whole]
            model.mesh_facenum[mesh] = len(whole)
