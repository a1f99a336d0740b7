"""All that is particular to skeletons. Clips are (N, 3, frames, joints, persons)."""
