import java.lang.reflect.Array;
import java.lang.reflect.Field;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Instant;
import java.time.LocalDate;
import java.util.*;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.java.tuple.Tuple;
import org.apache.flink.api.java.typeutils.runtime.kryo.KryoSerializer;
import org.apache.flink.core.memory.DataOutputSerializer;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

/** A value that Flink has deserialised, in the shape in which `spill cat` is to print it. */
final class Plain {
    static RowKind kindOf(Object value) {
        if (value instanceof RowData) return ((RowData) value).getRowKind();
        return value instanceof Row ? ((Row) value).getKind() : RowKind.INSERT;
    }

    /** Where the last field of a tuple or POJO is Kryo's, it stays bytes, as under the type `rest`. */
    @SuppressWarnings("unchecked")
    static Object of(Object value, TypeSerializer<Object> serializer) throws Exception {
        if (value instanceof RowData) {
            return columns((RowData) value, Arrays.asList((LogicalType[]) Probe.field(serializer, "types")));
        }
        Object plain = of(value);
        if (value instanceof Row) return plain;
        TypeSerializer<Object>[] fields = (TypeSerializer<Object>[]) Probe.field(serializer, "fieldSerializers");
        int last = fields.length - 1;
        if (!(fields[last] instanceof KryoSerializer)) return plain;
        DataOutputSerializer rest = new DataOutputSerializer(64);
        if (value instanceof Tuple) {
            fields[last].serialize(((Tuple) value).getField(last), rest);
            ((List<Object>) plain).set(last, rest.getCopyOfBuffer());
        } else {
            Field field = ((Field[]) Probe.field(serializer, "fields"))[last];
            rest.writeBoolean(field.get(value) == null);
            if (field.get(value) != null) fields[last].serialize(field.get(value), rest);
            ((Map<String, Object>) plain).put(field.getName(), rest.getCopyOfBuffer());
        }
        return plain;
    }

    /** Jackson does the rest: byte arrays become base64, and NaN and the infinities strings. */
    private static Object of(Object value) throws IllegalAccessException {
        if (value == null || value instanceof Number || value instanceof Boolean || value instanceof Character
                || value instanceof String || value instanceof byte[]) {
            return value;
        }
        if (value instanceof Instant) return value.toString();
        if (value instanceof Enum) return ((Enum<?>) value).ordinal();
        List<Object> items = new ArrayList<>();
        if (value instanceof Tuple) {
            for (int i = 0; i < ((Tuple) value).getArity(); i++) items.add(of(((Tuple) value).getField(i)));
        } else if (value instanceof Row) {
            for (int i = 0; i < ((Row) value).getArity(); i++) items.add(of(((Row) value).getField(i)));
        } else if (value.getClass().isArray()) {
            for (int i = 0; i < Array.getLength(value); i++) items.add(of(Array.get(value, i)));
        } else if (value instanceof Collection) {
            for (Object item : (Collection<?>) value) items.add(of(item));
        } else if (value instanceof Map) {
            for (Map.Entry<?, ?> entry : ((Map<?, ?>) value).entrySet()) {
                items.add(Arrays.asList(of(entry.getKey()), of(entry.getValue())));
            }
        } else {
            Map<String, Object> named = new TreeMap<>();
            for (Field field : value.getClass().getFields()) named.put(field.getName(), of(field.get(value)));
            return named;
        }
        return items;
    }

    private static List<Object> columns(RowData row, List<LogicalType> types) {
        List<Object> columns = new ArrayList<>();
        for (int i = 0; i < types.size(); i++) columns.add(row.isNullAt(i) ? null : column(row, i, types.get(i)));
        return columns;
    }

    private static Object column(RowData row, int index, LogicalType type) {
        Object value = RowData.createFieldGetter(type, index).getFieldOrNull(row);
        switch (type.getTypeRoot()) {
            case CHAR:
            case VARCHAR:
                return value.toString();
            case DECIMAL:
                return ((DecimalData) value).toBigDecimal().toPlainString();
            case DATE:
                return LocalDate.ofEpochDay((Integer) value).toString();
            case TIME_WITHOUT_TIME_ZONE:
                return Instant.ofEpochMilli((Integer) value).toString().replaceAll(".*T|Z", "");
            case TIMESTAMP_WITHOUT_TIME_ZONE:
                return ((TimestampData) value).toInstant().toString().replace("Z", "");
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
                return ((TimestampData) value).toInstant().toString();
            case ROW:
                return columns((RowData) value, type.getChildren());
            case ARRAY: // `any`, which is the column's slot
                return ByteBuffer.allocate(8).order(ByteOrder.LITTLE_ENDIAN).putLong(row.getLong(index)).array();
            default:
                return value;
        }
    }
}
