"""The DALI backend.

reader ► feed ► external_source ► decoder ► jigsaw operator ► DALIGenericIterator
"""
