"""What a user would state about the harness's jobs: each one's type and key."""

import json

_SCALARS = "tuple<long,byte,short,char,float,double,boolean>"
_NESTED = "tuple<long,tuple<int,tuple<string,short>>,row<string,int>>"
_CHANGE = "row<long,string,int,float>"
_MOMENTS = "tuple<long,Instant,java.time.Instant,Instant[]>"
_ADDRESS = "pojo<city:string,zip:int>"
_PROFILE = (
    "id:long,name:string,tier:enum,level:byte,region:short,initial:char,weight:float,active:boolean,"
    f"home:{_ADDRESS},codes:int[],tags:list<string>,visited:list<{_ADDRESS}>,counts:map<string,long>,"
    "scores:list<int>"
)
_COLUMNS = (
    "sql<bigint,boolean,tinyint,smallint,int,bigint,float,double,decimal(18,2),decimal(38,10),date,time,"
    "timestamp(3),timestamp(9),timestamp_ltz(6),string,bytes,row<string,int,decimal(20,0)>,any>"
)

# Each is one edge, from the uid `NAME-source` to the uid `NAME`.
EDGES = {
    "byte-key": (_SCALARS, 1),
    "short-key": (_SCALARS, 2),
    "char-key": (_SCALARS, 3),
    "float-key": (_SCALARS, 4),
    "composite-key": (_SCALARS, [6, 5, 1]),
    "nested-key": (_NESTED, "1.1"),
    "nested-row-key": (_NESTED, [2, "1.0"]),
    "row-kinds": (_CHANGE, [3, 1]),
    "whole-row-key": (_CHANGE, "*"),
    "declared-pojo": (f"pojo<{_PROFILE},groups:map<int,list<int>>>", "name"),
    "reflected-pojo": (f"pojo<{_PROFILE}>", "region"),
    "reflected-tuple": ("tuple<long,list<int>,map<string,long>,set<int>>", 0),
    "arrays": (f"tuple<long,long[],boolean[],char[],String[],Integer[],{_ADDRESS}[],double[][]>", 0),
    "instant-key": (_MOMENTS, 1),
    "null-instant-key": (_MOMENTS, [2, 1]),
    "kryo-tuple": ("tuple<long,string,rest>", 1),
    "kryo-pojo": ("pojo<author:string,id:long,note:rest>", "author"),
    "sql": ("sql<string,bigint,double>", 0),
    "sql-numbers": (_COLUMNS, [1, 2, 3, 4, 5, 6, 7]),
    "sql-times": (_COLUMNS, [8, 10, 11, 12]),
    "sql-wide": (_COLUMNS, [9, 13, 14, 15, 16]),
    "sql-nested": (_COLUMNS, 17),
}


def edges_of(version):
    """Before Flink 2, a collection that is found by reflection is left to Kryo."""
    return [name for name in EDGES if not (version.startswith("1.") and name.startswith("reflected"))]


def job_toml(names, *, typed=True):
    tables = []
    for name in names:
        type_, key = EDGES[name]
        described = f'type = "{type_}"\nkey = {json.dumps(key)}\n' if typed else ""
        tables.append(f'[[edge]]\nfrom = "{name}-source"\nto = "{name}"\n{described}')
    return "\n".join(tables)
