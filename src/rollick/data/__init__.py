"""The Segment, the codec for spaces, buffers and return maths."""
